package kernels

import _ "embed"

//go:generate python3 generate.py scale.cu

// ScalePTX is scale.cu, compiled.
//
//go:embed scale.ptx
var ScalePTX []byte

// ScaleParams is the struct of that name in scale.cu.
type ScaleParams struct {
	To, From, Bytes       uint64
	Factor, FactorAddress uint64
	Type                  uint64
}
