//go:build cgo

package compile_test

import (
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/cuda/internal/compile"
	"github.com/muster-gpu/muster/dtype"
)

// formula is an expression of the doubles x and y, which lie in (0, 1), of
// their floats xf and yf, and of the unsigned integers i and j made from them.
type formula struct {
	text      string
	tolerance float64
	want      func(x, y float64) float64
}

func word(x float64) uint32 { return uint32(x * (1 << 32)) }

func formulas() []formula {
	var all []formula
	bothPrecisions := func(name, args string, want func(x, y float64) float64) {
		floats := strings.NewReplacer("x", "xf", "y", "yf").Replace(args)
		all = append(all, formula{name + args, 1e-12, want}, formula{name + "f" + floats, 1e-5, want}, formula{name + floats, 1e-5, want})
	}
	for name, f := range map[string]func(float64) float64{
		"sqrt": math.Sqrt, "cbrt": math.Cbrt, "exp": math.Exp, "exp2": math.Exp2, "expm1": math.Expm1, "log": math.Log,
		"log2": math.Log2, "log10": math.Log10, "log1p": math.Log1p, "sin": math.Sin, "cos": math.Cos, "tan": math.Tan,
		"asin": math.Asin, "acos": math.Acos, "atan": math.Atan, "sinh": math.Sinh, "cosh": math.Cosh, "tanh": math.Tanh,
		"erf": math.Erf, "erfc": math.Erfc, "erfinv": math.Erfinv, "erfcinv": math.Erfcinv, "tgamma": math.Gamma,
		"floor": math.Floor, "ceil": math.Ceil, "round": math.Round, "rint": math.RoundToEven,
		"rsqrt":      func(x float64) float64 { return 1 / math.Sqrt(x) },
		"sinpi":      func(x float64) float64 { return math.Sin(math.Pi * x) },
		"cospi":      func(x float64) float64 { return math.Cos(math.Pi * x) },
		"normcdf":    func(x float64) float64 { return math.Erfc(-x/math.Sqrt2) / 2 },
		"normcdfinv": func(x float64) float64 { return math.Sqrt2 * math.Erfinv(2*x-1) },
	} {
		bothPrecisions(name, "(x)", func(x, _ float64) float64 { return f(x) })
	}
	for name, f := range map[string]func(x, y float64) float64{
		"pow": math.Pow, "atan2": math.Atan2, "hypot": math.Hypot, "fmod": math.Mod, "fmin": math.Min, "fmax": math.Max, "fdim": math.Dim,
	} {
		bothPrecisions(name, "(x, y)", f)
	}
	for text, value := range map[string]float64{
		"sqrt(16.0f) + pow(2.0f, 3) + abs(-1) + abs(-0.5f) + std::floor(2.5)": 15.5, "sizeof(exp(xf)) + sizeof(max(xf, y))": 12,
		"min(NAN, 1.0f) + max(2.0f, NAN)": 3, "min(-1, 1u)": 1, "isnan(NAN) + isinf(-INFINITY) + std::isfinite(x)": 3,
		"FLT_MAX": math.MaxFloat32, "DBL_MAX": math.MaxFloat64, "INT64_MIN": math.MinInt64, "M_PI": math.Pi, "M_2_SQRTPI": 2 / math.SqrtPi,
		"__float2int_rn(2.5f) + __float2int_ru(0.1f)": 3, "__float2int_rz(xf + 1e20f)": math.MaxInt32, "__float2uint_rd(-xf)": 0,
		"__clz(i & 0) + __ffs(8) + __saturatef(2 + xf)": 37, "__byte_perm(0x33221100, 0x77665544, 0x7250)": 0x77225500,
		"1 / min(xf * 0, -yf * 0)": math.Inf(-1), "1 / fmaxf(-xf * 0, yf * 0)": math.Inf(1),
		"sinpi(3.0) + cospi(0.5)": 0, "__mul24(0x1ffffff, 5)": -5, "__sad(-3, 4, 1)": 8,
	} {
		all = append(all, formula{text, 1e-15, func(_, _ float64) float64 { return value }})
	}
	for text, f := range map[string]func(i, j uint32) uint32{
		"__popc(i)":                   func(i, _ uint32) uint32 { return uint32(bits.OnesCount32(i)) },
		"__clz(i >> 9)":               func(i, _ uint32) uint32 { return uint32(bits.LeadingZeros32(i >> 9)) },
		"__brev(i)":                   func(i, _ uint32) uint32 { return bits.Reverse32(i) },
		"__umulhi(i, j)":              func(i, j uint32) uint32 { return uint32(uint64(i) * uint64(j) >> 32) },
		"(unsigned)__mulhi(i, j)":     func(i, j uint32) uint32 { return uint32(int64(int32(i)) * int64(int32(j)) >> 32) },
		"__funnelshift_l(i, j, 37)":   func(i, j uint32) uint32 { return j<<5 | i>>27 },
		"__funnelshift_r(i, j, 5)":    func(i, j uint32) uint32 { return i>>5 | j<<27 },
		"__float_as_uint((float)i)":   func(i, _ uint32) uint32 { return math.Float32bits(float32(i)) },
		"(unsigned)__double2hiint(i)": func(i, _ uint32) uint32 { return uint32(math.Float64bits(float64(i)) >> 32) },
	} {
		all = append(all, formula{text, 0, func(x, y float64) float64 { return float64(f(word(x), word(y))) }})
	}
	return append(all, narrowFormulas()...)
}

// narrowFormulas round values of every magnitude to each narrow type.
func narrowFormulas() []formula {
	scaled := func(span int, round func(float64) float64) func(x, y float64) float64 {
		return func(x, y float64) float64 { return round(math.Ldexp(x-0.5, int(word(y)>>16)%span-span/2)) }
	}
	convert := func(to string, span int) string {
		return fmt.Sprintf("(float)%s(ldexpf(xf - 0.5f, (int)(j >> 16) %% %d - %d))", to, span, span/2)
	}
	half := func(x float64) float64 { return float64(dtype.ToF16(x).Float32()) }
	return []formula{
		{convert("__float2half", 56), 0, scaled(56, half)},
		{convert("__float2bfloat16", 250), 0, scaled(250, func(x float64) float64 { return float64(dtype.ToBF16(x).Float32()) })},
		{convert("__nv_fp8_e4m3", 26), 0, scaled(26, func(x float64) float64 { return float64(dtype.ToF8E4M3(max(-448, min(x, 448))).Float32()) })},
		{convert("__nv_fp8_e5m2", 40), 0, scaled(40, func(x float64) float64 { return float64(dtype.ToF8E5M2(max(-57344, min(x, 57344))).Float32()) })},
		{"(float)(half(xf) * half(yf))", 0, func(x, y float64) float64 { return half(half(x) * half(y)) }},
		{"__high2float(__hadd2(__floats2half2_rn(0, xf), __float2half2_rn(yf)))", 0, func(x, y float64) float64 { return half(half(x) + half(y)) }},
	}
}

func TestMaths(t *testing.T) {
	const samples = 256
	all := formulas()
	text := `#include <cuda_fp8.h>
		extern "C" __global__ void evaluate(const double *in, double *out) {
			double x = in[2 * threadIdx.x], y = in[2 * threadIdx.x + 1];
			float xf = x, yf = y;
			unsigned i = x * 0x1p32, j = y * 0x1p32;`
	for n, f := range all {
		text += fmt.Sprintf("\nout[%d + threadIdx.x] = %s;", n*samples, f.text)
	}
	random := rand.New(rand.NewPCG(3, 4))
	in := table(2*samples, func(int) float64 { return float64(1+random.IntN(1<<23-1)) / (1 << 23) })

	for name, run := range map[string]runner{"host": onHost(1), "GPU": onGPU} {
		t.Run(name, func(t *testing.T) {
			out := run(t, compile.Source{Text: text + "}"})(call{"evaluate", line(1), line(samples), 0, in, len(all) * samples})
			for n, f := range all {
				for s, got := range out[n*samples:][:samples] {
					x, y := in[2*s], in[2*s+1]
					if want := f.want(x, y); got != want && !(math.Abs(got-want)/max(1, math.Abs(want)) <= f.tolerance) {
						t.Errorf("%s at x=%v, y=%v: got %v, want %v", f.text, x, y, got, want)
						break
					}
				}
			}
		})
	}
}

// A call that only CPUs took would fail on a GPU, and one that took another precision would give another result.
func TestBothCompilersPickTheSameOverloads(t *testing.T) {
	source := compile.Source{Text: `#include <cmath>
		#include <cuda_fp16.h>
		template <class T> __device__ char hypot(T, T) { return 0; }
		__global__ void k(double *out, float x, int n, size_t wide) {
			static_assert(sizeof(sqrt(n)) == 8 && sizeof(std::log2(wide)) == 8 && sizeof(pow(n, n)) == 8 && sizeof(fmax(x, 0.5)) == 8);
			static_assert(sizeof(pow(x, 2.0)) == 8 && sizeof(pow(x, wide)) == 8 && sizeof(pow(*out, n)) == 8);
			static_assert(sizeof(pow(x, n)) == 4 && sizeof(pow(2, x)) == 4 && sizeof(fmod(n, x)) == 4 && sizeof(fmin(x, 0)) == 4);
			static_assert(sizeof(hypot(n, n)) == 1);
			static_assert(sizeof(copysign(1, x)) == 4 && sizeof(copysign(x, n)) == 4 && sizeof(copysign(1, *out)) == 8 && sizeof(copysign(n, n)) == 8);
			*out = sqrt(n) + pow(x, 2.0) + pow(x, wide) + pow(*out, wide) + pow(n, n) + lround(n) + j0(n); }`}
	onBothCompilers(t, func(t *testing.T, build buildFunc) { must(build(source))(t) })
}
