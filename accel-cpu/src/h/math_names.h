// `powf` as exp2(y log2 x), and the libm names by which scalar code calls the functions of
// `math.h`.

// Computing in `f64` absorbs the rounding error of the product.
HELPER f32 pow_f32(f32 x, f32 y) {
  const f32 size = fabsf(x), power = exp2_f64(y * log2_f64(size));
  const bool is_whole = truncf(y) == y, is_odd = is_whole & (truncf(y * 0.5f) != y * 0.5f);
  const f32 usual = (size == 1) & (y == y) ? 1 : power;
  const f32 with_sign = is_odd ? copysignf(usual, x) : usual;
  const f32 real = (x < 0) & (size < __builtin_inff()) & !is_whole ? __builtin_nanf("") : with_sign;
  return (x == 1) | (y == 0) ? 1 : real;
}

#define powf pow_f32
#define pow __builtin_pow
#define rsqrtf rsqrt_f32
#define rsqrt rsqrt_f64
#define cbrtf cbrt_f32
#define cbrt cbrt_f64
#define erff erf_f32
#define erf erf_f64
#define expf exp_f32
#define exp exp_f64
#define exp2f exp2_f32
#define exp2 exp2_f64
#define expm1f expm1_f32
#define expm1 expm1_f64
#define logf log_f32
#define log log_f64
#define log2f log2_f32
#define log2 log2_f64
#define log10f log10_f32
#define log10 log10_f64
#define log1pf log1p_f32
#define log1p log1p_f64
#define sinf sin_f32
#define sin sin_f64
#define cosf cos_f32
#define cos cos_f64
#define tanf tan_f32
#define tan tan_f64
#define asinf asin_f32
#define asin asin_f64
#define acosf acos_f32
#define acos acos_f64
#define atanf atan_f32
#define atan atan_f64
#define sinhf sinh_f32
#define sinh sinh_f64
#define coshf cosh_f32
#define cosh cosh_f64
#define tanhf tanh_f32
#define tanh tanh_f64
#define asinhf asinh_f32
#define asinh asinh_f64
#define acoshf acosh_f32
#define acosh acosh_f64
#define atanhf atanh_f32
#define atanh atanh_f64
#define hypotf hypot_f32
#define hypot hypot_f64
#define atan2f atan2_f32
#define atan2 atan2_f64
