// Command gen writes package reduce's amd64 assembly and the Go that declares and dispatches it.
//
// A kernel is a format (how elements get from memory to accumulators and back) and an operator (how accumulators are
// combined), laid out by fold.go at one vector width; pair.go adds a faster layout for one case. Only vector.go knows
// which instructions differ between AVX2 and AVX-512.
package main

import (
	"bytes"
	_ "embed"
	"flag"
	goformat "go/format"
	"go/token"
	"go/types"
	"log"
	"os"
	"path/filepath"
	"text/template"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
)

//go:embed kernels.go.tmpl
var declarationsTemplate string

func main() {
	dir := flag.String("dir", "..", "the directory of package reduce")
	flag.Parse()
	for name, generate := range map[string]func() ([]byte, error){
		"kernels_amd64.s":  assembly,
		"kernels_amd64.go": declarations,
	} {
		text, err := generate()
		if err == nil {
			err = os.WriteFile(filepath.Join(*dir, name), text, 0o644)
		}
		if err != nil {
			log.Fatalf("generating %s: %v", name, err)
		}
	}
}

func assembly() ([]byte, error) {
	ctx := build.NewContext()
	for _, level := range levels {
		for _, k := range kernels() {
			emitFold(newEmitter(ctx, level), k)
		}
		for _, f := range floatFormats {
			emitPair(newEmitter(ctx, level), f)
		}
		emitStream(newEmitter(ctx, level))
	}
	emitWovenCopy(ctx, "copyWoven", false)
	emitWovenCopy(ctx, "streamWoven", true)
	emitStringCopy(ctx)
	emitConversions(func() *emitter { return newEmitter(ctx, avx2) })
	emitProcessorAccess(ctx)

	file, err := ctx.Result()
	if err != nil {
		return nil, err
	}
	file.Includes = append(file.Includes, "go_asm.h")
	if err := pass.Compile.Execute(file); err != nil {
		return nil, err
	}
	return printer.NewGoAsm(printer.Config{Name: "internal/data/reduce/gen"}).Print(file)
}

func declarations() ([]byte, error) {
	var names struct{ Levels, Kernels []string }
	for _, level := range levels {
		names.Levels = append(names.Levels, level.name)
	}
	for _, k := range kernels() {
		names.Kernels = append(names.Kernels, k.name())
	}
	for _, f := range floatFormats {
		names.Kernels = append(names.Kernels, f.pairName())
	}
	var text bytes.Buffer
	if err := template.Must(template.New("").Parse(declarationsTemplate)).Execute(&text, names); err != nil {
		return nil, err
	}
	return goformat.Source(text.Bytes())
}

// function opens an assembly function. Its signature may point to kernelArgs, whose layout comes from go_asm.h.
func function(ctx *build.Context, name, signature string) {
	pkg := types.NewPackage("reduce", "reduce")
	args := types.NewTypeName(token.NoPos, pkg, "kernelArgs", nil)
	types.NewNamed(args, types.NewStruct(nil, nil), nil)
	pkg.Scope().Insert(args)
	parsed, err := gotypes.ParseSignatureInPackage(pkg, signature)
	if err != nil {
		log.Fatalf("signature of %s: %v", name, err)
	}
	ctx.Function(name)
	ctx.Attributes(attr.NOSPLIT)
	ctx.Signature(parsed)
}
