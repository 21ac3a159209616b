// Constants and minimax coefficients that instantiate the following `math.h` for `f32`.

#define T f32
#define Bits u32
#define OF(name) name##_f32
#define C(name) name##f
#define to_bits f32_to_bits
#define from_bits f32_from_bits
#define FRACTION 23
#define BIAS 127
// Adding this rounds a small number to an integer, since the last place of the sum is 1.
#define SHIFTER 0x1.8p23f
// ln 2 in two terms. The first is short, so that its product with an exponent is exact.
#define LN2_HIGH 0x1.62ep-1f
#define LN2_LOW 0x1.0bfbe8p-15f
// From here on `erf` rounds to 1.
#define ERF_END 4

static const f32 exp_terms_f32[] = {
  0.5f, 0.166665375f, 0.0416662693f, 0.00836725906f, 0.0013947346f,
};
static const f32 log_terms_f32[] = {
  0.666667759f, 0.399774283f, 0.298749089f,
};
static const f32 sin_terms_f32[] = {
  -0.166666552f, 0.00833216589f, -0.000195155677f,
};
static const f32 cos_terms_f32[] = {
  -0.5f, 0.0416666232f, -0.00138867414f, 2.43882841e-05f,
};
static const f32 atan_terms_f32[] = {
  -0.333331645f, 0.199941084f, -0.142139658f, 0.106779501f, -0.0757841691f, 0.0435275696f,
  -0.0165649969f, 0.00297050201f,
};
static const f32 erf_terms_f32[] = {
  1.12837911f, -0.37612626f, 0.112836003f, -0.0268544387f, 0.00518952496f, -0.000802074792f,
  7.88880789e-05f,
};
static const f32 erfc_terms_f32[] = {
  -1.84960556f, -2.63895845f, -0.84322679f, -0.041026514f, 0.00902677886f, -0.0011507388f,
};
