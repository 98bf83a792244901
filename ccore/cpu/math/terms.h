/* Constants, and coefficients from the lowest power up. Written by tools/fit_polynomials.py. */
#ifndef TN_CPU_MATH_TERMS_H
#define TN_CPU_MATH_TERMS_H

/* log(2), short and the rest */
static const float tn_ln2_terms_f32[] = {0x1.62e4p-1f, 0x1.7f7d1cp-20f};

/* log10(2), short and the rest */
static const float tn_lg2_terms_f32[] = {0x1.344p-2f, 0x1.3509f8p-18f};

/* pi / 4, short and the rest */
static const float tn_quarter_pi_terms_f32[] = {0x1.921fbp-1f, 0x1.5110b4p-23f};

/* pi / 2 */
static const float tn_half_pi_terms_f32[] = {0x1.921fb6p+0f, -0x1.777a5cp-25f, -0x1.ee59dap-50f};

/* 1 / log(2) */
static const float tn_log2e_terms_f32[] = {0x1.715476p+0f, 0x1.4ae0cp-26f};

/* 1 / log(10) */
static const float tn_log10e_terms_f32[] = {0x1.bcb7b2p-2f, -0x1.5b235ep-27f};

/* log(2), short and the rest */
static const double tn_ln2_terms_f64[] = {0x1.62e42fefa2p-1, 0x1.9ef35793c7673p-41};

/* log10(2), short and the rest */
static const double tn_lg2_terms_f64[] = {0x1.34413509f6p-2, 0x1.9fef311f12b36p-42};

/* pi / 4, short and the rest */
static const double tn_quarter_pi_terms_f64[] = {0x1.921fb54442d18p-1, 0x1.1a62633145c07p-55};

/* pi / 2 */
static const double tn_half_pi_terms_f64[] = {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54,
                                              -0x1.f1976b7ed8fbcp-110};

/* 1 / log(2) */
static const double tn_log2e_terms_f64[] = {0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56};

/* 1 / log(10) */
static const double tn_log10e_terms_f64[] = {0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57};

/* pi / 2, for use without FMA */
static const double tn_half_pi_short_terms_f64[] = {0x1.921fb544p+0, 0x1.0b4611a6p-34,
                                                    0x1.3198a2ep-69, 0x1.b839a252049c1p-104};

/* 2 / 3 */
static const double tn_two_thirds_terms_f64[] = {0x1.5555555555555p-1, 0x1.5555555555555p-55};

/* exp(x) = 1 + x + x^2 P(x); error 1.4e-08 */
static const float tn_exp_terms_f32[] = {0x1.fffffep-2f, 0x1.5554b4p-3f, 0x1.5556f2p-5f,
                                         0x1.12253ep-7f, 0x1.6b9c4p-10f};

/* exp(x) = 1 + x + x^2 P(x); error 1.9e-17 */
static const double tn_exp_terms_f64[] = {
    0x1.0000000000005p-1,  0x1.555555555554ep-3,  0x1.5555555552261p-5,  0x1.111111111516ap-7,
    0x1.6c16c17ecd867p-10, 0x1.a01a0185dd5fcp-13, 0x1.a019a7bbbf972p-16, 0x1.71de6919bb733p-19,
    0x1.28a189e75d9bcp-22, 0x1.ae95172658d71p-26};

/* exp(x) = 1 + x + x^2 P(x); error 1.6e-09 */
static const float tn_exp_near_terms_f32[] = {0x1.00022p-1f, 0x1.55572cp-3f};

/* exp(x) = 1 + x + x^2 P(x); error 1.2e-17 */
static const double tn_exp_near_terms_f64[] = {0x1.0000000000005p-1, 0x1.555555548e22p-3,
                                               0x1.5555555460a5cp-5, 0x1.11123bb6ef2f3p-7,
                                               0x1.6c185cca4fae7p-10};

/* 2^x = 1 + x P(x); error 9.3e-08 */
static const float tn_exp2_terms_f32[] = {0x1.62e42ap-1f, 0x1.ebf9c2p-3f, 0x1.c6b6d4p-5f,
                                          0x1.3ce8bp-7f, 0x1.5bdcc6p-10f};

/* 2^x = 1 + x P(x); error 4.7e-11 */
static const double tn_exp2_terms_f64[] = {
    0x1.62e42ff0e1637p-1,  0x1.ebfbe0777f6b6p-3,  0x1.c6b08ac0884ep-5,  0x1.3b29f3a55006cp-7,
    0x1.5d8a8632d1f6cp-10, 0x1.445c7d271dd2cp-13, 0x1.fde5869be4c54p-17};

/* exp(-x / 2) = 1 + x P(x); error 3.1e-09 */
static const float tn_bell_terms_f32[] = {-0x1p-1f,       0x1.fffffcp-4f,   -0x1.555492p-6f,
                                          0x1.5558acp-9f, -0x1.12397cp-12f, 0x1.6a5196p-16f};

/* exp(-x / 2) = 1 + x P(x); error 3.7e-18 */
static const double tn_bell_terms_f64[] = {-0x1p-1,
                                           0x1.000000000000ap-3,
                                           -0x1.555555555550cp-6,
                                           0x1.55555555507a5p-9,
                                           -0x1.11111111247bfp-12,
                                           0x1.6c16c18437a14p-16,
                                           -0x1.a01a0137cae7fp-20,
                                           0x1.a0199a100d07ep-24,
                                           -0x1.71df0d67e346ap-28,
                                           0x1.28ad5ce826b9dp-32,
                                           -0x1.ad9e872f073fp-37};

/* 2 atanh(x) = 2x + x^3 P(x^2); error 8.1e-10 */
static const float tn_log_terms_f32[] = {0x1.55557ap-1f, 0x1.995edap-2f, 0x1.31ep-2f};

/* 2 atanh(x) = 2x + x^3 P(x^2); error 1.2e-18 */
static const double tn_log_terms_f64[] = {
    0x1.5555555555592p-1, 0x1.999999997feefp-2, 0x1.24924941e5d66p-2, 0x1.c71c520f3184dp-3,
    0x1.74663e3aa5d82p-3, 0x1.39a1c1a19fa92p-3, 0x1.2f0576635f29fp-3};

/* 2 atanh(x) = 2x + 2x^3 / 3 + x^5 P(x^2); error 7.6e-23 */
static const double tn_log_long_terms_f64[] = {
    0x1.9999999999996p-2, 0x1.2492492492f53p-2, 0x1.c71c71c5962ffp-3, 0x1.745d18298ed64p-3,
    0x1.3b1364b86cccbp-3, 0x1.112071e7baa58p-3, 0x1.de3cfc795096p-4,  0x1.eac9a5da5d54fp-4};

/* 2 atanh(x) / log(2) = x P(x^2); error 4.2e-12 */
static const double tn_log2_short_terms_f64[] = {0x1.71547652bee97p+1, 0x1.ec709d1219273p-1,
                                                 0x1.27778066bc64ep-1, 0x1.a58d50f34100ep-2,
                                                 0x1.5cec2f08f5cf7p-2};

/* log(1 + x) = x + x^2 P(x); error 7.4e-09 */
static const float tn_log_near_terms_f32[] = {-0x1p-1f, 0x1.556964p-2f, -0x1.001336p-2f};

/* sin(x) = x + x^3 P(x^2); error 1.7e-10 */
static const float tn_sin_terms_f32[] = {-0x1.555556p-3f, 0x1.11117p-7f, -0x1.a0540ap-13f,
                                         0x1.7a9272p-19f};

/* sin(x) = x + x^3 P(x^2); error 9.5e-20 */
static const double tn_sin_terms_f64[] = {
    -0x1.5555555555555p-3,  0x1.111111111106ep-7,  -0x1.a01a019fffedep-13, 0x1.71de3a367fb0ap-19,
    -0x1.ae6430dda742ep-26, 0x1.610d152d3babcp-33, -0x1.a1d5cc2d385a3p-41};

/* cos(x) = 1 + x^2 P(x^2); error 1.5e-10 */
static const float tn_cos_terms_f32[] = {-0x1p-1f, 0x1.555548p-5f, -0x1.6c0af4p-10f,
                                         0x1.999116p-16f};

/* cos(x) = 1 + x^2 P(x^2); error 7.5e-20 */
static const double tn_cos_terms_f64[] = {-0x1p-1,
                                          0x1.5555555555548p-5,
                                          -0x1.6c16c16c149a9p-10,
                                          0x1.a01a019befa24p-16,
                                          -0x1.27e4f77eb9192p-22,
                                          0x1.1ee98de7fcbffp-29,
                                          -0x1.8f7e3ddab97fdp-37};

/* tan(x) = x + x^3 P(x^2); error 1.8e-09 */
static const float tn_tan_terms_f32[] = {0x1.555564p-2f, 0x1.110c88p-3f, 0x1.bb0b9cp-5f,
                                         0x1.5ab79cp-6f, 0x1.6d776cp-7f, -0x1.4e27c4p-12f,
                                         0x1.2c28e8p-8f};

/* tan(x) = x + x^3 P(x^2); error 1.7e-18 */
static const double tn_tan_terms_f64[] = {
    0x1.5555555555565p-2,  0x1.111111110fd76p-3,   0x1.ba1ba1bb2ef03p-5,  0x1.664f48459b68p-6,
    0x1.226e3d703ff2p-7,   0x1.d6d26edcc02adp-9,   0x1.7db82caf7635dp-10, 0x1.347af0cb396c2p-11,
    0x1.0161ede8991c6p-12, 0x1.4c5d760fa33a1p-14,  0x1.3a894085f24e7p-14, -0x1.28864c005d574p-15,
    0x1.db400f831deaap-15, -0x1.d922273186ef6p-16, 0x1.65cbd2c3ad897p-17};

/* asin(x) = x + x^3 P(x^2); error 4.8e-09 */
static const float tn_asin_terms_f32[] = {0x1.5555c8p-3f, 0x1.33020ap-4f, 0x1.747aeep-5f,
                                          0x1.8c46dap-6f, 0x1.5954e6p-5f};

/* asin(x) = x + x^3 P(x^2); error 1.5e-17 */
static const double tn_asin_terms_f64[] = {
    0x1.5555555555391p-3, 0x1.333333336e66dp-4, 0x1.6db6db42897c5p-5, 0x1.f1c72c346d803p-6,
    0x1.6e89f4a81f59ep-6, 0x1.1c6bdbbc44b1ep-6, 0x1.c6fe334720bfap-7, 0x1.8ec0248e81a1p-7,
    0x1.abe76d0337001p-8, 0x1.3fe48a42cf7eep-6, -0x1.09ba5d4aa29p-6,  0x1.056517dca2b9ep-5};

/* atan(x) = x + x^3 P(x^2); error 5.4e-09 */
static const float tn_atan_terms_f32[] = {-0x1.555512p-2f, 0x1.997b18p-3f, -0x1.224b3cp-3f,
                                          0x1.a00fc8p-4f, -0x1.a42c3ap-5f};

/* atan(x) = x + x^3 P(x^2); error 4.0e-18 */
static const double tn_atan_terms_f64[] = {
    -0x1.5555555555516p-2, 0x1.9999999991146p-3, -0x1.249249215dfcfp-3, 0x1.c71c7090f04c3p-4,
    -0x1.745cf4cbc4ca5p-4, 0x1.3b113dc71889ap-4, -0x1.10f31f40b5092p-4, 0x1.dfe9789ade482p-5,
    -0x1.a398651301258p-5, 0x1.56f5b95cac0abp-5, -0x1.c17f90305a5a1p-6, 0x1.4b839710a4254p-7};

/* sinh(x) = x + x^3 P(x^2); error 3.0e-10 */
static const float tn_sinh_terms_f32[] = {0x1.555556p-3f, 0x1.1110ep-7f, 0x1.a022bcp-13f,
                                          0x1.756c18p-19f};

/* sinh(x) = x + x^3 P(x^2); error 2.5e-19 */
static const double tn_sinh_terms_f64[] = {
    0x1.5555555555556p-3,  0x1.111111111101ep-7, 0x1.a01a01a0372d5p-13, 0x1.71de3a3af9dbp-19,
    0x1.ae6470062de18p-26, 0x1.6116eb164651p-33, 0x1.b5cc61f2e0ea5p-41};

/* tanh(x) = x + x^3 P(x^2); error 4.5e-09 */
static const float tn_tanh_terms_f32[] = {-0x1.555532p-2f, 0x1.1106fep-3f, -0x1.b83764p-5f,
                                          0x1.5207acp-6f, -0x1.755b94p-8f};

/* tanh(x) = x + x^3 P(x^2); error 1.0e-17 */
static const double tn_tanh_terms_f64[] = {
    -0x1.55555555554ffp-2,  0x1.111111110acaap-3,  -0x1.ba1ba1b5053ep-5,   0x1.664f477aba44ep-6,
    -0x1.226e1629add64p-7,  0x1.d6cf27dbbf44fp-9,  -0x1.7d68a1c84b53ap-10, 0x1.33660cbda9e2dp-11,
    -0x1.df555a324b679p-13, 0x1.4390f91a1adbap-14, -0x1.0da7083d8ec14p-16};

/* erf(x) = x + x P(x^2); error 1.4e-09 */
static const float tn_erf_terms_f32[] = {0x1.06eba8p-3f,  -0x1.81273ep-2f, 0x1.ce2ce6p-4f,
                                         -0x1.b7f71ap-6f, 0x1.53f224p-8f,  -0x1.a3515ep-11f,
                                         0x1.4771fcp-14f};

/* erf(x) = x + x P(x^2); error 1.4e-17 */
static const double tn_erf_terms_f64[] = {
    0x1.06eba8214db68p-3,  -0x1.812746b03799dp-2,  0x1.ce2f21a03f88dp-4,  -0x1.b82ce311a7f54p-6,
    0x1.565bccee88fdbp-8,  -0x1.c02daea5dfb02p-11, 0x1.f9a2949dad09dp-14, -0x1.f4c8072fa5fbfp-17,
    0x1.b96980bb98f37p-20, -0x1.5b7f490cc0b18p-23, 0x1.d375c049bca27p-27, -0x1.a0e127892c2ddp-31};

/* erfc(1 + x) = exp(P(x)); error 8.0e-09 */
static const float tn_erfc_terms_f32[] = {-0x1.d97fcp+0f,  -0x1.51c988p+1f, -0x1.afb446p-1f,
                                          -0x1.520732p-5f, 0x1.35d2aep-7f,  -0x1.84cbd4p-10f,
                                          0x1.7c6296p-14f};

/* erfc(1 + x) = exp(P(x)); error 3.2e-17 */
static const double tn_erfc_terms_f64[] = {
    -0x1.d97fbf27aa2a2p+0, -0x1.51c9b0006c19ep+1,  -0x1.afabc11a31882p-1,  -0x1.5477f0912fd5ep-5,
    0x1.48c9d212dc13fp-7,  -0x1.033f360394d82p-9,  0x1.f1a720b9a44dcp-13,  0x1.b9f7faeb1eebdp-16,
    -0x1.c9da28ab99fep-16, 0x1.48c61c3c3a3dfp-17,  -0x1.2f651a7529b78p-19, 0x1.4233e09a7446dp-22,
    0x1.c30bade45c029p-28, -0x1.cd7ecfd24e8cap-27, 0x1.ac23578ec87a7p-29,  -0x1.8370737bf8261p-32,
    0x1.28523a60b22e5p-36};

/* (a + 4) Phi(-a) exp(a^2 / 2) = P(x), x = a / (a + 4) - 1/2; error 3.0e-17 */
static const double tn_normal_terms_f64[] = {
    0x1.82b4bb8c94dcep-1, -0x1.373e3a893c28ap+0,  0x1.8c6dbf2cfc28bp+0,  -0x1.7dff2bff683b3p+0,
    0x1.eec4cc3e4d2fep-1, -0x1.ee2761046d1f7p-3,  -0x1.c81719d1e9405p-3, 0x1.ab825fba4c6cep-3,
    0x1.17a4aa4fca44fp-5, -0x1.e4a423776d24p-4,   -0x1.00164088efad3p-9, 0x1.26d078822877ep-4,
    0x1.8018c780dd51dp-9, -0x1.8d49e30467b32p-5,  -0x1.5024da83091e9p-7, 0x1.124c6ae9ed332p-5,
    0x1.1cc9760787582p-6, -0x1.4ffd2902701d6p-6,  -0x1.4ee2b71294124p-6, 0x1.1162387128a6dp-7,
    0x1.ff7e8e9510e9fp-7, -0x1.3209ae554d86cp-11, -0x1.5050991f52a53p-8};

/* Phi(-a) exp(a^2 / 2) = P(a) / Q(a); error 1.1e-08 */
static const float tn_normal_above_terms_f32[] = {0x1p-1f, 0x1.c11adap-2f, 0x1.77a442p-3f,
                                                  0x1.4d4f78p-5f, 0x1.0e2378p-8f};

/* That Q */
static const float tn_normal_below_terms_f32[] = {0x1p+0f,        0x1.accf9cp+0f, 0x1.340d0ep+0f,
                                                  0x1.e13a22p-2f, 0x1.a1c4aap-4f, 0x1.529092p-7f};

#endif
