//go:build cgo

package compile_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/cuda/internal/compile"
	"github.com/muster-gpu/muster/internal/dl"
	"github.com/muster-gpu/muster/internal/testrig/gputest"
)

func testSource(t testing.TB, name string) compile.Source {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return compile.Source{Name: name, Text: string(text)}
}

func compiler(t testing.TB) compile.Compiler { return compile.Compiler{CacheDir: t.TempDir()} }

func hostModule(t testing.TB, source compile.Source) *compile.Module {
	t.Helper()
	module, err := compiler(t).Host(t.Context(), source)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(module.Close)
	return module
}

func needNVRTC(t *testing.T) {
	t.Helper()
	_, err := dl.Open(dl.NVRTC)
	gputest.Need(t, err)
}

type buildFunc func(compile.Source) (*compile.Image, error)

// onBothCompilers runs a test with the host's compiler and with NVRTC, which needs no GPU.
func onBothCompilers(t *testing.T, test func(*testing.T, buildFunc)) {
	t.Run("host", func(t *testing.T) {
		test(t, func(source compile.Source) (*compile.Image, error) {
			module, err := compiler(t).Host(t.Context(), source)
			if err != nil {
				return nil, err
			}
			defer module.Close()
			return &module.Image, nil
		})
	})
	t.Run("GPU", func(t *testing.T) {
		needNVRTC(t)
		test(t, func(source compile.Source) (*compile.Image, error) { return compiler(t).GPU(t.Context(), source, 90) })
	})
}

func expectSignatures(t *testing.T, build buildFunc, source compile.Source, want map[string]string) {
	t.Helper()
	image, err := build(source)
	if err != nil {
		t.Fatal(err)
	}
	if got := signatures(image.Kernels); !maps.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func signatures(kernels []compile.Kernel) map[string]string {
	all := map[string]string{}
	for _, kernel := range kernels {
		all[kernel.Name] = fmt.Sprint(kernel.Params)
	}
	return all
}

func TestSignatures(t *testing.T) {
	source := testSource(t, "signatures.cu")
	source.Headers = map[string]string{
		"inc/real.h":  "\ufeff#pragma once\r\n#include \"width.h\"\r\n",
		"inc/width.h": "#include \"../../up.h\"\n",
		"../up.h":     "typedef REAL real;",
	}
	source.Options = []string{"-DREAL=double", "--use_fast_math"}
	source.Instances = []string{"scale<int, 3>"}
	onBothCompilers(t, func(t *testing.T, build buildFunc) {
		expectSignatures(t, build, source, map[string]string{
			"from_macro":           "[uint32* uint32]",
			"none":                 "[]",
			"pointers":             "[const float64* int64* const void* float32* void* const int32* void*]",
			"scalars":              "[int8 uint8 2 bytes uint64 int64 float32 uint8 32 bytes 8 bytes]",
			"hidden":               "[int32*]",
			"nameless":             "[int32*]",
			"outer::inner::nested": "[const void*]",
			"twice(int*)":          "[int32*]",
			"twice(float*)":        "[float32*]",
			"max":                  "[const float32*]",
			"scale<float, 2>":      "[float32* float32]",
			"scale<int, 3>":        "[int32* int32]",
		})
	})
}

// Whatever the source does to defeat one probe, the others still answer.
func TestVariablesAndLayouts(t *testing.T) {
	source := compile.Source{Text: `#include <cuda_fp16.h>
		#define T 1
		struct Packed { char a; alignas(32) int b[2]; struct { bool c; } d; half e; };
		struct Secret { static __device__ int f() { static int n; return n++; } };
		template <class U> __device__ U each;
		namespace n { extern "C" { __device__ int tucked; } static __constant__ float2 pair[3]; }
		constexpr int fixed = 2;
		__device__ float *address;
		__global__ void k(Packed p, dim3 d, float *out, const void *, struct Unknown *, int **, const short (*)[3], void (*)()) {
			*out = Secret::f() + each<short>++ + n::tucked + n::pair[fixed].x; }`}
	onBothCompilers(t, func(t *testing.T, build buildFunc) {
		image := must(build(source))(t)
		got := fmt.Sprint(image.Kernels[0].Layouts)
		for _, v := range image.Variables {
			got += fmt.Sprintln(";", v.Name, v.Size, v.Layout.Fields, v.Layout.Pointer)
		}
		const want = `[{64 32 0 [{0 1} {32 3} {36 3} {40 15} {42 7}] false false} {12 4 0 [{0 4} {4 4} {8 4}] false false} {4 4 0 [{0 9}] false false} {0 0 0 [] false true} {0 0 0 [] false true} {8 8 0 [] true false} {2 2 6 [{0 13}] false false} {0 0 0 [] false true}]; Secret::f()::n 4 [] false
; address 8 [] true
; each<short> 2 [{0 13}] false
; n::pair 24 [{0 9} {4 9}] false
; tucked 4 [] false
`
		if got != want {
			t.Errorf("got\n%swant\n%s", got, want)
		}
	})
}

func TestATypeThatDefeatsItsProbeLeavesOtherKernelsTheirLayouts(t *testing.T) {
	source := compile.Source{Text: `template <class U> struct Never { typename U::none none; };
		struct Odd { float y; template <class U, int = sizeof(Never<U>)> __device__ Odd(U) {} };
		struct Outer { Odd odd; };
		__global__ void a(Outer *) {}
		__global__ void b(float2) {}`}
	onBothCompilers(t, func(t *testing.T, build buildFunc) {
		if got := must(build(source))(t).Kernels[1].Layouts; len(got) != 1 || len(got[0].Fields) != 2 {
			t.Errorf("got %v", got)
		}
	})
}

// A variable that is missed, or that has another's name, is left out of checkpoints.
func TestEveryVariableHasANameOfItsOwn(t *testing.T) {
	source := compile.Source{Text: `#define COUNT(n) { static int n; *out += n++; }
		namespace cuda { __device__ int count; }
		namespace nv { __device__ int count; }
		namespace std { __device__ int tally; }
		namespace cub { __device__ int count; }
		namespace thrust { __device__ int count; }
		__global__ void k(int *out) { COUNT(n) COUNT(n) COUNT(n) COUNT(n_0) COUNT(n_0) *out += cuda::count++ + nv::count++ + std::tally++ + cub::count++ + thrust::count++; }`}
	onBothCompilers(t, func(t *testing.T, build buildFunc) {
		var got []string
		for _, v := range must(build(source))(t).Variables {
			got = append(got, strings.TrimPrefix(v.Name, "k(int*)::"))
		}
		if want := strings.Fields("cub::count cuda::count n n#2 n#3 n_0 n_0#2 nv::count std::tally thrust::count"); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestTheToolkitsConstantsAreNoVariables(t *testing.T) {
	needNVRTC(t)
	image, err := compiler(t).GPU(t.Context(), compile.Source{Text: `#include <cub/block/block_reduce.cuh>
		#include <cooperative_groups.h>
		__device__ int count;
		__global__ void k() { count++; }`}, 90)
	if err != nil && strings.Contains(err.Error(), "cannot open source file") {
		t.Skip("NVRTC has no CUB beside it: ", err)
	}
	if got := must(image, err)(t).Variables; len(got) != 1 || got[0].Name != "count" {
		t.Errorf("got %+v", got)
	}
}

// With the fields before such a member alone, a launch would pass zeros for the rest in silence.
func TestAStructThatOnlyStartsWithNumbersHasNoFields(t *testing.T) {
	rests := []string{"float *p; int after;", "void *p[2];", "struct { const char *p; } inner;", "void (*f)();", "half2 h;", "Built b;", "struct {} none; int m;", "union { float f; float *p; };",
		"Greedy g;", "Greedy g[2]; int m;", "Forwarding f;", "Copying c;"}
	text, params := "#include <cuda_fp16.h>\nstruct Built { float x; __device__ Built() {} };\nstruct Plain { int n; double d; };\n", ""
	text += `struct Greedy { float x; int y; Greedy() = default; template <class U> __device__ constexpr Greedy(U u) : x(u), y(0) {} };
		struct Forwarding { float x, y; Forwarding() = default; template <class U> __device__ Forwarding(U &&u) : x(u), y(0) {} };
		struct Copying { float x, y; Copying() = default; template <class U> __device__ Copying(const U &u) : x(u.x), y(u.y) {} };
	`
	for i, rest := range rests {
		text += fmt.Sprintf("struct S%d { int n; %s };\n", i, rest)
		params += fmt.Sprintf("S%d, ", i)
	}
	onBothCompilers(t, func(t *testing.T, build buildFunc) {
		layouts := must(build(compile.Source{Text: text + "__global__ void k(" + params + "Plain) {}"}))(t).Kernels[0].Layouts
		if len(layouts) != len(rests)+1 || len(layouts[len(rests)].Fields) != 2 {
			t.Fatalf("got %v", layouts)
		}
		for i, rest := range rests {
			if layouts[i].Fields != nil {
				t.Errorf("{ int n; %s } has the fields %v", rest, layouts[i].Fields)
			}
		}
	})
}

func TestAConstVariableWithAMutableMemberCanChange(t *testing.T) {
	source := compile.Source{Text: `struct Counter { mutable int calls; int step; };
		const __device__ Counter counter = {0, 2};
		const __device__ float2 fixed = {1, 2};
		__global__ void k(int *out) { *out = (counter.calls += counter.step) + (&fixed.x)[*out]; }`}
	onBothCompilers(t, func(t *testing.T, build buildFunc) {
		if got := must(build(source))(t).Variables; len(got) != 1 || got[0].Name != "counter" || !got[0].Const {
			t.Errorf("got %v", got)
		}
	})
}

func TestALaterMacroDoesNotRenameAKernelOrAVariable(t *testing.T) {
	source := compile.Source{Instances: []string{"each<T, N>"}, Text: `#define T float
		#define N 3
		__constant__ float scale;
		__device__ int defined;
		extern "C" __global__ void __k(float *x) { *x = scale + defined++; }
		extern "C" __global__ void other(int *) {}
		template <class U, int Count> __global__ void each(U *) {}
		__device__ int n;
		#define scale n
		#define __k other`}
	onBothCompilers(t, func(t *testing.T, build buildFunc) {
		expectSignatures(t, build, source, map[string]string{"__k": "[float32*]", "other": "[int32*]", "each<float, 3>": "[float32*]"})
		variables := must(build(source))(t).Variables
		if got := variables[len(variables)-1]; fmt.Sprint(got.Name, got.Layout.Fields) != "scale[{0 9}]" {
			t.Errorf("got %v", got)
		}
	})
}

func TestBothCompilersDescribeTypesAlike(t *testing.T) {
	source := compile.Source{Text: `enum Plain { a, b };
		enum Fixed : unsigned { c };
		enum class Scoped : unsigned { d };
		struct Ending { int n; __device__ ~Ending() {} };
		__device__ __managed__ float managed;
		__managed__ Plain mode;
		struct Tagged { [[no_unique_address]] struct {} tag; float x; };
		static_assert(sizeof(Tagged) == 8);
		__global__ void k(Plain *, Fixed, Scoped, Ending *, float *__restrict__ *) {}`}
	onBothCompilers(t, func(t *testing.T, build buildFunc) {
		image := must(build(source))(t)
		got := fmt.Sprint(image.Kernels[0].Params)
		for _, v := range image.Variables {
			got += fmt.Sprint(" ", v.Name, v.Layout.Fields)
		}
		if want := "[int32* uint32 uint32 void* void*] managed[{0 9}] mode[{0 3}]"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestNarrowFloatSignatures(t *testing.T) {
	source := compile.Source{Text: `#include <cuda_fp8.h>
		__global__ void k(half *a, const __nv_bfloat16 *b, __nv_fp8_e4m3 *c, __nv_fp8_e5m2 *d, half2 *e, __half f) {}`}
	onBothCompilers(t, func(t *testing.T, build buildFunc) {
		expectSignatures(t, build, source, map[string]string{"k": "[float16* const bfloat16* float8_e4m3* float8_e5m2* float16* float16]"})
	})
}

func TestMacrosLeaveTheBuiltInHeadersAlone(t *testing.T) {
	const kernel = `__global__ void k(T *out, const float *in) { static_assert(N + A + I + size + value + entry + a == 28); }`
	macros := strings.Fields("T=double N=1 A=2 I=3 size=4 value=5 entry=6 a=7 Kernel=8 signature=9 word=10")
	var defines string
	var options []string
	for _, macro := range macros {
		defines += "#define " + strings.Replace(macro, "=", " ", 1) + "\n"
		options = append(options, "-D"+macro)
	}
	want := map[string]string{"k": "[float64* const float32*]"}
	onBothCompilers(t, func(t *testing.T, build buildFunc) {
		expectSignatures(t, build, compile.Source{Text: defines + kernel}, want)
		expectSignatures(t, build, compile.Source{Text: kernel, Options: options}, want)
	})
	// The toolkit's own headers do not survive all of these.
	module := hostModule(t, compile.Source{Text: "#include <cuda_fp8.h>\n" + kernel, Options: options})
	if got := signatures(module.Kernels); !maps.Equal(got, want) {
		t.Errorf("as options, got %q", got)
	}
}

func TestBothCompilersReadOptionsAlike(t *testing.T) {
	folder := t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, "five.h"), []byte("#define FIVE 5\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	source := compile.Source{
		Text: `#include <five.h>
			__global__ void k() { static_assert(ONE + TWO + THREE + FOUR + FIVE + TWICE(3) == 21); int GONE; assert(undeclared); }`,
		Options: []string{"-D", "ONE", "--define-macro", "TWO=2", "-D=THREE=3", " -D FOUR=4", "-I", folder, "-DTWICE(x)=2*x", "-DGONE=)", "-UGONE", "-DNDEBUG"},
	}
	onBothCompilers(t, func(t *testing.T, build buildFunc) {
		expectSignatures(t, build, source, map[string]string{"k": "[]"})
	})
}

func TestSourceWithoutKernels(t *testing.T) {
	onBothCompilers(t, func(t *testing.T, build buildFunc) {
		expectSignatures(t, build, compile.Source{Text: "// nothing yet \\"}, map[string]string{})
	})
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	var failure *compile.Error
	if !errors.As(err, &failure) {
		t.Fatalf("got %v, want a compile error", err)
	}
	text := strings.NewReplacer("(", ":", "):", ":").Replace(failure.Log) // NVRTC writes file(line)
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, failure.Log)
		}
	}
	if strings.Contains(text, "muster-compile") || strings.Contains(strings.ToLower(text), "__muster") {
		t.Errorf("our own files show in:\n%s", failure.Log)
	}
}

func TestErrorsNameTheUsersFileAndLine(t *testing.T) {
	onBothCompilers(t, func(t *testing.T, build buildFunc) {
		_, err := build(compile.Source{
			Name:    "my kernels/a.cu",
			Text:    "#include \"b.h\"\n__global__ void k(float *x) {\n  x[0] = mistake;\n  x[1] = min(x);\n}\n",
			Headers: map[string]string{"my kernels/b.h": "\n__device__ unknown_t f();\n"},
		})
		expectError(t, err, "my kernels/a.cu:3:", "x[0] = mistake", "my kernels/a.cu:4:", "my kernels/b.h:2:", "unknown_t")

		_, err = build(compile.Source{Name: "a.cu", Text: "\n#include \"absent.h\"\n"})
		expectError(t, err, "a.cu:2:", "absent.h")

		_, err = build(compile.Source{Text: "__device__ int nowhere(int);\n__global__ void k(int *x) { *x = nowhere(1); }"})
		expectError(t, err, "nowhere")

		_, err = build(compile.Source{Text: `namespace n { extern "C" __global__ void tucked() {} }`})
		expectError(t, err, "tucked", "inside a namespace")

		for _, linkage := range []string{"", `extern "C" `} {
			_, err = build(compile.Source{Text: linkage + "__global__ void k(int n, const float &x) {}"})
			expectError(t, err, "parameter 2 of kernel k is a reference")
		}

		_, err = build(compile.Source{Text: "__global__ void k() {}", Instances: []string{"absent<int>"}})
		expectError(t, err, "absent")

		_, err = build(compile.Source{Text: "_\x00_\x00g\x00"})
		expectError(t, err, "UTF-8")
	})
}

// NVRTC is the judge of each case, so that the host is neither laxer nor stricter than a GPU.
func TestBothCompilersHaveAGPUsLimits(t *testing.T) {
	refused := map[string]string{
		`__device__ int f(int i) { __shared__ int s[6145]; return s[i]++; }
			__global__ void k(int *t) { __shared__ int s[6144]; s[*t]++; __syncthreads(); *t = s[3] + f(*t); }`: "49156 bytes of __shared__",
		"__constant__ int a[8192], b[8193]; __global__ void k(int *t) { *t = a[*t] + b[*t]; }": "65540 bytes",
		"struct S { char c[32765]; }; __global__ void k(S) {}":                                 "32765 bytes",
		"__global__ void k(int *t) { __shared__ int n = 0; *t = atomicAdd(&n, 1); }":           "n has an initializer",
		"__device__ int x; __device__ int y = x + 1; __global__ void k(int *t) { *t = y; }":    "not a constant",
		"__global__ void k(int *t) { int a[*t]; a[1] = 1; *t = a[t[1]]; }":                     "variable length array",
		"__global__ void k(int *t) noexcept {}":                                                "noexcept on a kernel",
		"__global__ void k(int *t) { int α = 1; *t = α; }":                                     "stray",
		"__global__ void k(long long *t) { atomicAdd(t, 1); }":                                 "no atomicAdd for this type",
	}
	accepted := compile.Source{Text: `
		struct Zeroed { float x = 0; };
		struct Empty { float x; __device__ Empty() {} };
		struct Large { char c[32764]; };
		constexpr int warps = 3;
		__constant__ int whole[16384];
		__device__ Empty empty;
		__device__ float atomicMax(float *at, float x) { return *at = max(*at, x); }
		__global__ void __launch_bounds__(32 * warps, 2) a(float *t) { __shared__ Zeroed s[12288]; s[whole[9]].x = empty.x; atomicMax(t, s[1].x); }
		template <int N> __global__ void __launch_bounds__(N) b(int *t) { __shared__ int s[12288]; s[*t] = 1; *t = s[t[1]]; }
		__global__ void __launch_bounds__(warps) c() {}
		__global__ void d(Large) {}`, Instances: []string{"b<256>"}}
	onBothCompilers(t, func(t *testing.T, build buildFunc) {
		for text, cause := range refused {
			if strings.HasSuffix(t.Name(), "GPU") {
				cause = "rror"
			}
			_, err := build(compile.Source{Text: text})
			expectError(t, err, cause)
		}
		var bounds []int
		for _, kernel := range must(build(accepted))(t).Kernels {
			bounds = append(bounds, kernel.MaxThreads)
		}
		if !slices.Equal(bounds, []int{96, 256, 3, 0}) {
			t.Errorf("got launch bounds %v", bounds)
		}
	})

	// A GPU refuses this one at the launch.
	_, err := compiler(t).Host(t.Context(), compile.Source{Text: "__global__ void k(int *t) { int a[200000]; a[*t] = 1; *t = a[1]; }"})
	expectError(t, err, "local variables")
}

func TestWhatOnlyAGPUHasIsNamed(t *testing.T) {
	for text, names := range map[string][]string{
		`__global__ void k(float *x, cudaTextureObject_t t) {
			*x = __shfl_down_sync(~0u, *x, 1); __syncwarp(); asm volatile("exit;"); }`: {
			"__shfl_down_sync :a warp-level", "__syncwarp :a warp-level", "asm :inline PTX", "cudaTextureObject_t :texture"},
		`#include <cooperative_groups.h>
			namespace cg = cooperative_groups;
			__global__ void k() { cg::tiled_partition<32>(cg::this_thread_block()); cg::this_grid().sync(); }`: {
			"tiled_partition :a cooperative group other than a block) exists only on a GPU", "split the kernel in two"},
		"#include <mma.h>":       {"tensor cores"},
		"#include <cub/cub.cuh>": {"cub/cub.cuh :a library"},
	} {
		_, err := compiler(t).Host(t.Context(), compile.Source{Text: text})
		expectError(t, err, names...)
	}
}

func TestMissingCompilerIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for cxx, want := range map[string]string{"": "install one or set CXX", "absent++ -m64": "absent++"} {
		t.Setenv("CXX", cxx)
		if _, err := compiler(t).Host(t.Context(), compile.Source{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with CXX=%q: got %v, want %q", cxx, err, want)
		}
	}
}

func TestGPUArchitectures(t *testing.T) {
	needNVRTC(t)
	source := compile.Source{Text: "struct S { int v[5]; }; __global__ void k(char a, S b, double *c) {}"}
	known, err := compiler(t).GPU(t.Context(), source, 90)
	if err != nil || !slices.Equal(known.Code[:4], []byte("\x7fELF")) {
		t.Fatalf("a known architecture gave no cubin: %v", err)
	}
	future, err := compiler(t).GPU(t.Context(), source, 990)
	if err != nil {
		t.Fatal(err)
	}
	kernels, err := compile.PTXKernels(future.Code)
	if got := signatures(kernels)["k"]; err != nil || got != "[1 bytes 20 bytes 8 bytes]" {
		t.Errorf("an architecture newer than NVRTC gave PTX with %s, %v", got, err)
	}
	if _, err := compiler(t).GPU(t.Context(), source, 20); err == nil || !strings.Contains(err.Error(), "older NVRTC") {
		t.Errorf("an architecture older than NVRTC gave %v", err)
	}
	source.Options = []string{"--no-such-option"}
	_, err = compiler(t).GPU(t.Context(), source, 90)
	expectError(t, err, "--no-such-option")
}
