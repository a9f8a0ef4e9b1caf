package compile

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/muster-gpu/muster/internal/lazy"
)

// GPU compiles a source for a compute capability, such as 90. The result is a cubin,
// or PTX for the driver to finish where the GPU is newer than NVRTC.
func (c Compiler) GPU(ctx context.Context, source Source, arch int) (*Image, error) {
	rtc, err := openNVRTC()
	if err != nil {
		return nil, fmt.Errorf("compile %s for a GPU: %w", source.name(), err)
	}
	known := rtc.architectures()
	older := slices.DeleteFunc(slices.Clone(known), func(a int) bool { return a > arch })
	if len(older) == 0 {
		return nil, fmt.Errorf("compile %s: %s builds for compute capabilities %v, and this GPU has %d; "+
			"set MUSTER_LIBNVRTC to an older NVRTC", source.name(), rtc.path, known, arch)
	}
	build := gpuBuild{rtc: rtc, arch: slices.Max(older), options: []string{"--device-as-default-execution-space"}}
	build.cubin, build.toolkit = build.arch == arch, toolkitIncludes(rtc.path)
	if !source.has("-std") {
		build.options = append(build.options, "--std=c++17")
	}
	toolchain := slices.Concat([]string{fileIdentity(rtc.path), fmt.Sprint(arch)}, build.options, build.toolkit)
	return c.cached(ctx, source, toolchain, func() (*Image, error) { return build.run(ctx, source) })
}

var missingToolkitHeader = lazy.Regexp(`(cannot|could not) open source file "(cuda_|cuda/|nv/|cooperative_groups/)`)

type gpuBuild struct {
	rtc     *nvrtc
	arch    int
	cubin   bool
	options []string
	toolkit []string // folders of CUDA's own headers
}

// nvrtcOutput is what one run of NVRTC gives. If the source is at fault, it has only a log.
type nvrtcOutput struct {
	ptx, cubin []byte
	log        string
}

func (b gpuBuild) run(ctx context.Context, source Source) (*Image, error) {
	t, err := newTree(source, "gpu")
	if err != nil {
		return nil, err
	}
	defer t.remove()
	out, err := b.pass(ctx, t, "", b.cubin)
	if err != nil {
		return nil, err
	}
	image := &Image{Code: out.ptx, Log: t.tidy(out.log)}
	if b.cubin {
		image.Code = out.cubin
	}
	if image.Kernels, err = PTXKernels(out.ptx); err != nil {
		return nil, err
	}
	image.Variables = PTXVariables(out.ptx)
	err = t.withProbes(signatureProbe(image), layoutProbes(image), func(appendix string) (err error) {
		out, err = b.pass(ctx, t, appendix, false)
		return err
	})
	if err != nil {
		return nil, err
	}
	tables, err := ptxTables(out.ptx)
	if err != nil {
		return nil, err
	}
	return image, image.describe(source, tables)
}

func (b gpuBuild) pass(ctx context.Context, t *tree, appendix string, cubin bool) (nvrtcOutput, error) {
	if err := ctx.Err(); err != nil {
		return nvrtcOutput{}, err
	}
	target := fmt.Sprintf("--gpu-architecture=compute_%d", b.arch)
	if cubin {
		target = fmt.Sprintf("--gpu-architecture=sm_%d", b.arch)
	}
	macros, rest := t.source.deferMacros()
	instances := t.source.Instances
	if appendix != "" { // The code of this pass is never run.
		macros += "#undef __managed__\n#define __managed__ __device__\n" // NVRTC refuses decltype of such a variable.
		instances = nil                                                  // NVRTC would read them last, when the appendix has undefined the macros that they may use.
	}
	prelude, defines := filepath.Join(t.builtin, "__muster", "prelude.h"), filepath.Join(t.builtin, "__muster", "options.h")
	if err := writeFile(defines, "#line 1 \"options\"\n"+macros); err != nil {
		return nvrtcOutput{}, fmt.Errorf("compile %s: %w", t.source.name(), err)
	}
	options := slices.Concat([]string{target, "--pre-include=" + prelude, "--pre-include=" + defines}, b.options, []string{"-I" + t.root, "-I" + t.builtin}, rest)
	for _, folder := range slices.Concat(b.toolkit, []string{t.groups()}) {
		options = append(options, "-I"+folder)
	}
	out, err := b.rtc.compile(t.mainPath(), t.mainText()+appendix, options, instances)
	if err != nil {
		return out, fmt.Errorf("compile %s with %s: %w", t.source.name(), b.rtc.path, err)
	}
	if out.ptx == nil {
		failure := t.failure(out.log)
		if missingToolkitHeader().MatchString(out.log) || b.toolkit == nil && warpGroups().MatchString(out.log) {
			failure.Log += "\nThat comes with the headers of the CUDA toolkit: set CUDA_HOME on the node, " +
				"or install pip's nvidia-cuda-runtime and nvidia-cuda-cccl beside NVRTC."
		}
		return out, failure
	}
	return out, nil
}

// toolkitIncludes returns the folders of CUDA's own headers, such as cuda_fp16.h: those
// that came with NVRTC, in a toolkit, a conda prefix or a wheel, or else the default toolkit's.
func toolkitIncludes(nvrtcPath string) []string {
	if resolved, err := filepath.EvalSymlinks(nvrtcPath); err == nil {
		nvrtcPath = resolved
	}
	prefix := filepath.Dir(filepath.Dir(nvrtcPath))
	for _, root := range []string{prefix, filepath.Join(prefix, "..", "cuda_runtime"), os.Getenv("CUDA_HOME"), "/usr/local/cuda"} {
		folder := filepath.Join(root, "include")
		if _, err := os.Stat(filepath.Join(folder, "cuda_fp16.h")); err == nil && root != "" {
			return []string{folder, filepath.Join(folder, "cccl")}
		}
	}
	return nil
}

// fileIdentity changes when the file is replaced.
func fileIdentity(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return path
	}
	return fmt.Sprint(path, " ", info.Size(), info.ModTime().UnixNano())
}
