package bench

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The geometry of a plot: two panels side by side, above a legend.
const (
	panelWidth, panelHeight = 380, 280
	panelLeft, panelTop     = 70, 70
	panelPitch              = 480
	legendTop, legendPitch  = 415, 18
)

var colors = []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"}

// A curve is one type, operator and placement over the sizes.
type curve struct {
	label   string
	sizes   []float64
	timings []*Timing
}

func (r *Report) curves() []*curve {
	var curves []*curve
	for _, row := range r.Rows {
		for i, t := range []*Timing{row.OutOfPlace, row.InPlace} {
			if t == nil {
				continue
			}
			label := strings.TrimSuffix(row.Type+" "+row.Op, " none") + [...]string{", out of place", ", in place"}[i]
			if r.pattern != nil {
				label = r.pattern.title
			}
			at := slices.IndexFunc(curves, func(c *curve) bool { return c.label == label })
			if at < 0 {
				at, curves = len(curves), append(curves, &curve{label: label})
			}
			c := curves[at]
			c.sizes, c.timings = append(c.sizes, float64(max(1, row.Size))), append(c.timings, t)
		}
	}
	return curves
}

type canvas struct{ strings.Builder }

func (c *canvas) tag(format string, args ...any) { _, _ = fmt.Fprintf(c, format+"\n", args...) }

func (c *canvas) text(x, y float64, anchor, text string) {
	c.tag(`<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`, x, y, anchor, html.EscapeString(text))
}

// Plot draws time and bus bandwidth against size, as an SVG document.
func (r *Report) Plot() string {
	var c canvas
	curves := r.curves()
	c.tag(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">`,
		2*panelPitch, legendTop+legendPitch*len(curves))
	c.tag(`<rect width="100%%" height="100%%" fill="white"/>`)
	c.tag(`<text x="%d" y="28" font-size="17">gompi %s, %d ranks</text>`, panelLeft, r.Test, len(r.Ranks))
	c.panel(panelLeft, "time (µs)", curves, logarithmic, func(t *Timing) float64 { return max(t.Micros, 1e-3) })
	c.panel(panelLeft+panelPitch, "bus bandwidth (GB/s)", curves, linear, func(t *Timing) float64 { return t.BusBW })
	for i, line := range curves {
		y := legendTop + legendPitch*i
		c.tag(`<path d="M%d %dh24" stroke="%s" stroke-width="2"/>`, panelLeft, y-4, colors[i%len(colors)])
		c.text(panelLeft+32, float64(y), "start", line.label)
	}
	c.tag("</svg>")
	return c.String()
}

func (c *canvas) panel(left float64, title string, curves []*curve, scale func([]float64) axis, value func(*Timing) float64) {
	var sizes, values []float64
	for _, line := range curves {
		sizes = append(sizes, line.sizes...)
		for _, t := range line.timings {
			values = append(values, value(t))
		}
	}
	across, up := binaryAxis(sizes), scale(values)
	x := func(size float64) float64 { return left + panelWidth*across.fraction(size) }
	y := func(v float64) float64 { return panelTop + panelHeight*(1-up.fraction(v)) }
	c.text(left, panelTop-12, "start", title)
	c.text(left+panelWidth/2, panelTop+panelHeight+38, "middle", "size (bytes)")
	for _, tick := range across.ticks {
		size := Size(tick)
		c.tag(`<path d="M%.1f %dv%d" stroke="#ddd"/>`, x(tick), panelTop, panelHeight)
		c.text(x(tick), panelTop+panelHeight+18, "middle", size.String())
	}
	for _, tick := range up.ticks {
		c.tag(`<path d="M%.1f %.1fh%d" stroke="#ddd"/>`, left, y(tick), panelWidth)
		c.text(left-8, y(tick)+4, "end", fmt.Sprintf("%.7g", tick))
	}
	for i, line := range curves {
		var points []string
		for j, t := range line.timings {
			px, py := x(line.sizes[j]), y(value(t))
			points = append(points, fmt.Sprintf("%.1f,%.1f", px, py))
			c.tag(`<circle cx="%.1f" cy="%.1f" r="2.5" fill="%s"/>`, px, py, colors[i%len(colors)])
		}
		c.tag(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`, strings.Join(points, " "), colors[i%len(colors)])
	}
}

// An axis runs from its first tick to its last. It has at least two.
type axis struct {
	ticks     []float64
	transform func(float64) float64
}

func (a axis) fraction(v float64) float64 {
	low, high := a.transform(a.ticks[0]), a.transform(a.ticks[len(a.ticks)-1])
	return (a.transform(v) - low) / (high - low)
}

func extend(first, last float64, next, transform func(float64) float64) axis {
	ticks := []float64{first, next(first)}
	for ticks[len(ticks)-1] < last {
		ticks = append(ticks, next(ticks[len(ticks)-1]))
	}
	return axis{ticks, transform}
}

func binaryAxis(values []float64) axis {
	low, high := math.Ilogb(slices.Min(values)), math.Ilogb(slices.Max(values))
	stride := 1 + (high-low)/9
	return extend(math.Ldexp(1, low), slices.Max(values), func(v float64) float64 { return math.Ldexp(v, stride) }, math.Log)
}

func logarithmic(values []float64) axis {
	first := math.Pow(10, math.Floor(math.Log10(slices.Min(values))))
	return extend(first, slices.Max(values), func(v float64) float64 { return 10 * v }, math.Log)
}

func linear(values []float64) axis {
	top := max(slices.Max(values), 1e-3)
	step := math.Pow(10, math.Floor(math.Log10(top/2)))
	if top/step > 10 {
		step *= 2
	}
	return extend(0, top, func(v float64) float64 { return v + step }, func(v float64) float64 { return v })
}
