// What CUDA C++ has built in, so that the kernels' text compiles for the processor.

struct Position { unsigned x; };
extern "C" {
extern Position threadIdx, blockIdx;
void __syncthreads();
unsigned long long exchange(unsigned long long bits, int distance);
}

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

namespace twin {

template <class To, class From> To bits_as(From x) {
  To y = 0;
  __builtin_memcpy(&y, &x, sizeof x < sizeof y ? sizeof x : sizeof y);
  return y;
}

inline float __uint_as_float(unsigned x) { return bits_as<float>(x); }
inline unsigned __float_as_uint(float x) { return bits_as<unsigned>(x); }
inline double __longlong_as_double(long long x) { return bits_as<double>(x); }
inline long long __double_as_longlong(double x) { return bits_as<long long>(x); }
inline unsigned short half_bits(float x) { return bits_as<unsigned short>((_Float16)x); }
inline float half_value(unsigned short h) { return bits_as<_Float16>(h); }

template <class T> T __shfl_xor_sync(unsigned mask, T x, int distance) {
  return bits_as<T>(exchange(bits_as<unsigned long long>(x), distance));
}

// Only the types for which CUDA has them.
inline void atomicAdd(float* total, float x) { *total += x; }
inline void atomicAdd(double* total, double x) { *total += x; }
inline void atomicAdd(unsigned long long* total, unsigned long long x) { *total += x; }
inline void atomicMax(long long* most, long long x) { *most = x > *most ? x : *most; }

#define OF_ONE(name) \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define OF_TWO(name) \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
#define TEST(f) template <class T> bool f(T x) { return __builtin_##f(x); }

OF_ONE(exp) OF_ONE(exp2) OF_ONE(expm1) OF_ONE(log) OF_ONE(log2) OF_ONE(log10) OF_ONE(log1p)
OF_ONE(sin) OF_ONE(cos) OF_ONE(tan) OF_ONE(sinh) OF_ONE(cosh) OF_ONE(tanh)
OF_ONE(asin) OF_ONE(acos) OF_ONE(atan) OF_ONE(asinh) OF_ONE(acosh) OF_ONE(atanh)
OF_ONE(sqrt) OF_ONE(cbrt) OF_ONE(fabs) OF_ONE(floor) OF_ONE(ceil) OF_ONE(trunc) OF_ONE(rint)
OF_TWO(hypot) OF_TWO(atan2) OF_TWO(pow) OF_TWO(fmod) OF_TWO(fmin) OF_TWO(fmax) OF_TWO(copysign)
TEST(isinf) TEST(isfinite) TEST(signbit)

template <class... Pointer> void call(void (*kernel)(Pointer...), void** arguments) {
  struct InOrder {  // Braces, unlike a call's parentheses, work from left to right.
    InOrder(void (*kernel)(Pointer...), Pointer... given) { kernel(given...); }
  } done{kernel, (Pointer)*arguments++...};
}

template <class... Pointer> constexpr int count(void (*)(Pointer...)) { return sizeof...(Pointer); }

struct Entry { void (*run)(void**); int arguments; bool threads_meet; };  // The driver's CUfunc_st.
#define ENTRY(kernel, threads_meet) \
  extern "C" { Entry entry_##kernel{[](void** given) { call(kernel, given); }, count(kernel), threads_meet}; }

}  // namespace twin
