// Package kernels holds gompi's CUDA kernels, as source and as PTX.
package kernels

import _ "embed"

//go:generate python3 generate.py

// PTX is kernels.cu, compiled. The driver makes machine code of it for the GPU at hand.
//
//go:embed kernels.ptx
var PTX []byte
