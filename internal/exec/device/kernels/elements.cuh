// The arithmetic of each element type. It matches package reduce bit for bit.
//
// A type gives the Stored form, the Wide form in which it is folded, and the operations between.
#pragma once
#include "memory.cuh"

// These numbers are package dtype's.
enum Type : u8 {
  BOOL = 1, INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64,
  FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128, FLOAT8_E4M3, FLOAT8_E5M2,
};
enum Op : u8 { SUM = 1, PRODUCT, MIN, MAX, AVG, PREMUL_SUM, BAND, BOR, BXOR };

#define ELEMENT_FUNCTION static __device__ __forceinline__

struct Bool {
  typedef u8 Stored;
  typedef u32 Wide;
  ELEMENT_FUNCTION Wide widen(Stored x) { return x != 0; }
  ELEMENT_FUNCTION Stored narrow(Wide x) { return (Stored)x; }
  ELEMENT_FUNCTION Wide scale(Wide x, double) { return x; }
  ELEMENT_FUNCTION Wide divide(Wide x, u32) { return x; }
  ELEMENT_FUNCTION Wide combine(u8 op, Wide a, Wide b) {
    return op == BXOR ? a ^ b : op == PRODUCT || op == MIN || op == BAND ? a & b : a | b;
  }
};

// Unsigned is wide enough for T, and makes overflow wrap.
template <class T, class Unsigned> struct Integer {
  typedef T Stored;
  typedef T Wide;
  ELEMENT_FUNCTION Wide widen(Stored x) { return x; }
  ELEMENT_FUNCTION Stored narrow(Wide x) { return x; }
  ELEMENT_FUNCTION Wide scale(Wide x, double) { return x; }
  ELEMENT_FUNCTION Wide divide(Wide x, u32 by) { return x / (T)by; }
  ELEMENT_FUNCTION Wide combine(u8 op, Wide a, Wide b) {
    const Unsigned x = a, y = b;
    if (op == MIN || op == MAX) return (a < b) == (op == MIN) ? a : b;
    if (op >= BAND) return (T)(op == BAND ? x & y : op == BOR ? x | y : x ^ y);
    return (T)(op == PRODUCT ? x * y : x + y);
  }
};

template <class F, class Bits> struct Float {
  typedef F Stored;
  typedef F Wide;
  ELEMENT_FUNCTION F nan() { return reinterpret<F>(~(Bits)0 >> 1); }
  ELEMENT_FUNCTION Wide widen(Stored x) { return x; }
  ELEMENT_FUNCTION Stored narrow(Wide x) { return x == x ? x : nan(); }
  ELEMENT_FUNCTION Wide scale(Wide x, double by) { return x * (F)by; }
  ELEMENT_FUNCTION Wide divide(Wide x, u32 by) { return x / (F)by; }
  ELEMENT_FUNCTION Wide combine(u8 op, Wide a, Wide b) {
    if (op != MIN && op != MAX) return op == PRODUCT ? a * b : a + b;
    if (a != a || b != b) return nan();
    const Bits x = reinterpret<Bits>(a), y = reinterpret<Bits>(b);
    if (a == b) return reinterpret<F>(op == MIN ? x | y : x & y);  // This puts -0 below +0.
    return (a < b) == (op == MIN) ? a : b;
  }
};
typedef Float<float, u32> Float32;
typedef Float<double, u64> Float64;

// Only products need a complex type. Every other operator treats the components alike.
template <class Real> struct ComplexProduct {
  struct Stored {
    typename Real::Stored re, im;
  };
  typedef Stored Wide;
  ELEMENT_FUNCTION Wide widen(Stored x) { return x; }
  ELEMENT_FUNCTION Stored narrow(Wide x) { return {Real::narrow(x.re), Real::narrow(x.im)}; }
  ELEMENT_FUNCTION Wide scale(Wide x, double) { return x; }
  ELEMENT_FUNCTION Wide divide(Wide x, u32) { return x; }
  ELEMENT_FUNCTION Wide combine(u8, Wide a, Wide b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
};

struct BFloat16 : Float32 {
  typedef u16 Stored;
  ELEMENT_FUNCTION float widen(u16 x) { return reinterpret<float>((u32)x << 16); }
  ELEMENT_FUNCTION u16 narrow(float x) {
    const u32 bits = reinterpret<u32>(x);
    return x == x ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fff;
  }
};

// Minifloat has E bits of exponent and M of fraction. Without INFINITE, overflow gives NaN.
template <class S, int E, int M, bool INFINITE> struct Minifloat : Float32 {
  typedef S Stored;
  static constexpr u32 BIAS = (1 << (E - 1)) - 1, NOT_A_NUMBER = (1 << (E + M)) - 1, TOP = ((1 << E) - 1) << M;

  ELEMENT_FUNCTION float widen(S x) {
    const u32 magnitude = x & NOT_A_NUMBER, sign = (u32)(x >> (E + M)) << 31;
    if (INFINITE ? magnitude > TOP : magnitude == NOT_A_NUMBER) return nan();
    if (INFINITE && magnitude == TOP) return reinterpret<float>(sign | 0x7f800000u);
    return reinterpret<float>(sign | magnitude << (23 - M)) * reinterpret<float>((254 - BIAS) << 23);
  }

  ELEMENT_FUNCTION S narrow(float x) {
    const u32 sign = reinterpret<u32>(x) >> 31 << (E + M);
    u32 bits = reinterpret<u32>(x) & 0x7fffffff;
    if (bits < (128 - BIAS) << 23) {
      // Adding a power of two leaves the rounded denormal in the low bits.
      const u32 power = (151 - BIAS - M) << 23;
      bits = reinterpret<u32>(reinterpret<float>(bits) + reinterpret<float>(power)) - power;
    } else {
      bits -= (127 - BIAS) << 23;
      bits = (bits + (1 << (22 - M)) - 1 + (bits >> (23 - M) & 1)) >> (23 - M);
    }
    if (x != x || (!INFINITE && bits >= NOT_A_NUMBER)) return NOT_A_NUMBER;
    return sign | (INFINITE && bits > TOP ? TOP : bits);
  }
};

typedef Minifloat<u8, 4, 3, false> Float8E4M3;
typedef Minifloat<u8, 5, 2, true> Float8E5M2;

#ifdef GOMPI_SIMULATED
typedef Minifloat<u16, 5, 10, true> Float16;
#else
struct Float16 : Float32 {
  typedef u16 Stored;
  ELEMENT_FUNCTION float widen(u16 x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
  }
  ELEMENT_FUNCTION u16 narrow(float x) {
    u16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
    return x == x ? half : (u16)0x7fff;
  }
};
#endif
