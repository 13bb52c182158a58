// What the kernels share. It needs no CUDA header.

typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;

#define INLINE __device__ __forceinline__
#define GENERIC template <class T> INLINE
// Unrolled, so that a thread's small arrays stay in registers.
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < count; i++)
#define INF __uint_as_float(0x7F800000)
#define NOT_A_NUMBER __uint_as_float(0x7FC00000)

// Narrow floats. They are float32 in a register, and storing one never has to round.

#ifdef __CUDA_ARCH__
INLINE uint16 half_bits(float x) { uint16 h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h; }
INLINE float half_value(uint16 h) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x; }
#endif

struct float16 {
  uint16 bits;
  INLINE void operator=(float x) { bits = half_bits(x); }
  INLINE operator float() const { return half_value(bits); }
};

struct bfloat16 {  // The upper half of a float32.
  uint16 bits;
  INLINE void operator=(float x) { bits = __float_as_uint(x) >> 16; }
  INLINE operator float() const { return __uint_as_float((uint32)bits << 16); }
};

struct float8_e5m2 {  // The upper half of a float16.
  uint8 bits;
  INLINE void operator=(float x) { bits = half_bits(x) >> 8; }
  INLINE operator float() const { return half_value(bits << 8); }
};

struct float8_e4m3fn {  // A float16 that is 256 times too small, less its top exponent bit.
  uint8 bits;
  INLINE void operator=(float x) {
    uint16 h = half_bits(x * 0x1p-8f);
    bits = (h >> 8 & 0x80) | (x != x ? 0x7F : h >> 7 & 0x7F);
  }
  INLINE operator float() const {
    uint16 size = bits & 0x7F;
    return size == 0x7F ? NOT_A_NUMBER : 256 * half_value((bits & 0x80) << 8 | size << 7);
  }
};

// Rounding, to nearest with ties to even.

INLINE float round_to_float16(float x) { return half_value(half_bits(x)); }

INLINE float round_to_bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
  uint32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(x), "f"(0.0f));
  return __uint_as_float(pair);
#else
  uint32 bits = __float_as_uint(x);  // An odd last bit tips a tie upward.
  return x != x ? NOT_A_NUMBER : __uint_as_float((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
#endif
}

INLINE float power_below(float x) { return __uint_as_float(__float_as_uint(x) & 0x7F800000); }
INLINE double power_below(double x) {
  return __longlong_as_double(__double_as_longlong(x) & 0x7FF0000000000000);
}

// Any format: to a whole number of gaps. Every step but `rint` is exact.
GENERIC T round_to(T x, T eps, T smallest_normal, T largest, T beyond) {
  T gap = fmin(fmax(power_below(x), smallest_normal), power_below(largest)) * eps;
  T size = rint(fabs(x) / gap) * gap;
  return copysign(size > largest ? beyond : size, x);
}

// NumPy's answers, where C's differ or are undefined.

GENERIC T maximum(T x, T y) { return x > y || x != x ? x : y; }
GENERIC T minimum(T x, T y) { return x < y || x != x ? x : y; }
GENERIC T sign(T x) { return x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x; }
GENERIC T left_shift(T x, T n) { return (uint64)n < 8 * sizeof(T) ? (uint64)x << n : 0; }
GENERIC T right_shift(T x, T n) { return (uint64)n < 8 * sizeof(T) ? x >> n : x < 0 ? -1 : 0; }
// C's division rounds toward zero, and Python's rounds down.
GENERIC bool overshoots(T rest, T y) { return rest != 0 && (rest < 0) != (y < 0); }
GENERIC bool is_minus_one(T y) { return y < 0 && y == (T)-1; }
GENERIC T whole_fmod(T x, T y) { return y == 0 || is_minus_one(y) ? 0 : x % y; }

GENERIC T whole_remainder(T x, T y) {
  T rest = whole_fmod(x, y);
  return overshoots(rest, y) ? rest + y : rest;
}

GENERIC T whole_floor_divide(T x, T y) {
  if (y == 0) return 0;
  return is_minus_one(y) ? (T)(0 - (uint64)x) : (T)(x / y - overshoots<T>(x % y, y));
}

GENERIC T float_remainder(T x, T y) {
  T rest = fmod(x, y);
  return copysign(overshoots(rest, y) ? rest + y : rest, y);
}

GENERIC T float_floor_divide(T x, T y) {
  if (y == 0) return x / y;
  T rest = fmod(x, y), nearly = (x - rest) / y - overshoots(rest, y), below = floor(nearly);
  return nearly == 0 ? copysign(nearly, x / y) : nearly - below > 0.5f ? below + 1 : below;
}

// A float that does not fit becomes the lowest integer.
GENERIC int32 truncate_int32(T x) { return fabs(x) < 0x1p31f ? (int32)x : (int32)(1u << 31); }
GENERIC int64 truncate_int64(T x) { return fabs(x) < 0x1p63f ? (int64)x : (int64)(1ull << 63); }
GENERIC uint64 truncate_uint64(T x) {
  return x >= 0x1p63f && x < 0x1p64f ? (uint64)x : (uint64)truncate_int64(x);
}

// Memory. A pack of neighbours moves in one instruction, of up to 16 bytes.

template <int N, class S> struct alignas(N * sizeof(S) < 16 ? N * sizeof(S) : 16) Pack { S at[N]; };

template <int N, class T, class S> INLINE void load(T* values, const S* memory) {
  Pack<N, S> pack = *(const Pack<N, S>*)memory;
  EACH(e, N) values[e] = pack.at[e];
}

template <int N, class T, class S> INLINE void store(S* memory, const T* values) {
  Pack<N, S> pack;
  EACH(e, N) pack.at[e] = values[e];
  *(Pack<N, S>*)memory = pack;
}

// Only the 32 threads of a warp can read each other's registers, so warps meet here. It is one array
// for all of a kernel's sums, since a block has only 48 KiB of such memory.
__shared__ uint64 meeting_place[32];

// Combines one value from each thread of a team, in a fixed order. They all get the result.
template <int TEAM, class T, class Combine> INLINE T across(T x, Combine combine) {
  for (int distance = (TEAM < 32 ? TEAM : 32) / 2; distance; distance /= 2)
    x = combine(x, (T)__shfl_xor_sync(0xFFFFFFFF, +x, distance));
  if (TEAM <= 32) return x;
  T* of_warp = (T*)meeting_place;
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = x;
  __syncthreads();
  const T* ours = of_warp + threadIdx.x / TEAM * (TEAM / 32);
  x = ours[0];
  for (int warp = 1; warp < TEAM / 32; warp++) x = combine(x, ours[warp]);
  __syncthreads();
  return x;
}
