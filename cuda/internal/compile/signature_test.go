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
	"github.com/muster-gpu/muster/internal/gputest"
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

		_, err = build(compile.Source{Text: "__global__ void k() {}", Instances: []string{"absent<int>"}})
		expectError(t, err, "absent")

		_, err = build(compile.Source{Text: "_\x00_\x00g\x00"})
		expectError(t, err, "UTF-8")
	})
}

func TestWhatOnlyAGPUHasIsNamed(t *testing.T) {
	for text, names := range map[string][]string{
		`__global__ void k(float *x, cudaTextureObject_t t) {
			*x = __shfl_down_sync(~0u, *x, 1); __syncwarp(); asm volatile("exit;"); }`: {
			"__shfl_down_sync :a warp-level", "__syncwarp :a warp-level", "asm :inline PTX", "cudaTextureObject_t :texture"},
		"#include <cooperative_groups.h>": {"cooperative_groups :thread groups) exists only on a GPU"},
		"#include <mma.h>":                {"tensor cores"},
		"#include <cub/cub.cuh>":          {"cub/cub.cuh :a library"},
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
