package compile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/muster-gpu/muster/internal/dl"
)

// Host compiles a source for this host's CPUs and loads it.
func (c Compiler) Host(ctx context.Context, source Source) (*Module, error) {
	cxx, err := dl.FindCXX()
	if err != nil {
		return nil, fmt.Errorf("compile %s for CPUs: %w", source.name(), err)
	}
	toolchain := slices.Concat(cxx, []string{fileIdentity(cxx[0]), cpuIdentity()}, languageFlags, libraryFlags(), gccFlags)
	image, err := c.cached(ctx, source, toolchain, func() (*Image, error) { return buildForHost(ctx, cxx, source) })
	if err != nil {
		return nil, err
	}
	module, err := load(image)
	if err != nil {
		return nil, fmt.Errorf("load %s for CPUs: %w", source.name(), err)
	}
	return module, nil
}

// languageFlags leave out the system's headers, which NVRTC lacks too. CUDA code puns types
// freely, hence no strict aliasing. -fwrapv would forgive signed overflow too, but it triples the time of loops over x[i*n+j].
var languageFlags = strings.Fields(`-std=c++17 -nostdinc -fPIC -fvisibility=hidden -fno-exceptions -fno-rtti
	-fno-threadsafe-statics -fsigned-char -fno-strict-aliasing -Wno-attributes -Wno-narrowing -pipe`)

var surveyFlags = strings.Fields("-D__MUSTER_SURVEY -c -O0 -ffunction-sections -fdata-sections -fno-lto")

// gccFlags are for the second pass, since only the first shows which compiler this is.
var gccFlags = []string{
	"-fno-extern-tls-init",      // or it calls a null initialiser for an extern __shared__ array in a template
	"-fno-gnu-unique",           // or all copies of a module share the first one's instances of variable templates
	"-fno-extended-identifiers", // NVRTC refuses names such as α
}

func libraryFlags() []string {
	native := "-mcpu=native"
	if runtime.GOARCH == "amd64" {
		native = "-march=native"
	}
	return append(strings.Fields(`-O3 -w -ffp-contract=fast -fno-math-errno -fstack-clash-protection
		-shared -Wl,--no-undefined -Wl,--as-needed`), native)
}

// cpuIdentity keeps apart hosts that share a home folder but not an instruction set.
var cpuIdentity = sync.OnceValue(func() string {
	identity := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo")
	first, _, _ := strings.Cut(string(info), "\n\n")
	for line := range strings.SplitSeq(first, "\n") {
		key, _, _ := strings.Cut(line, ":")
		if slices.Contains([]string{"model name", "flags", "CPU part", "Features"}, strings.TrimSpace(key)) {
			identity += line
		}
	}
	return identity
})

func buildForHost(ctx context.Context, cxx []string, source Source) (*Image, error) {
	t, err := newTree(source, "host")
	if err != nil {
		return nil, err
	}
	defer t.remove()

	instances := Appendix
	for i, instance := range source.Instances {
		instances += fmt.Sprintf("auto *__muster_instance_%d = &%s;\n", i, instance)
	}
	output, log, err := hostPass(ctx, cxx, t, instances, slices.Concat(surveyFlags, limitFlags))
	if err != nil {
		return nil, err
	}
	found, err := survey(output)
	if err != nil {
		return nil, fmt.Errorf("compile %s: read what %s wrote: %w", source.name(), cxx[0], err)
	}
	if err := found.checkLimits(source, log); err != nil {
		return nil, err
	}
	image := &Image{Kernels: found.kernels, Variables: found.variables, Log: log}
	flags := libraryFlags()
	if found.byGCC {
		flags = append(flags, gccFlags...)
	}
	probes := append(layoutProbes(image), found.addressProbes()...)
	err = t.withProbes(signatureProbe(image)+found.entries(), probes, func(appendix string) (err error) {
		image.Code, _, err = hostPass(ctx, cxx, t, appendix, flags)
		return err
	})
	if err != nil {
		return nil, err
	}
	built, err := readLibrary(image.Code)
	if err != nil {
		return nil, fmt.Errorf("compile %s: read what %s wrote: %w", source.name(), cxx[0], err)
	}
	tables, err := built.tables()
	if err != nil {
		return nil, fmt.Errorf("compile %s: read what %s wrote: %w", source.name(), cxx[0], err)
	}
	image.Variables = built.locate(found.variables)
	if err := image.describe(source, tables); err != nil {
		return nil, err
	}
	return image, built.checkLimits(source, image.Kernels)
}

// hostPass runs the compiler once, and returns its output file and its warnings.
func hostPass(ctx context.Context, cxx []string, t *tree, appendix string, flags []string) ([]byte, string, error) {
	if err := writeFile(t.mainPath(), t.mainText()+appendix); err != nil {
		return nil, "", err
	}
	output := filepath.Join(t.top, "output")
	cmd := exec.CommandContext(ctx, cxx[0], slices.Concat(cxx[1:], languageFlags, flags,
		[]string{"-include", filepath.Join(t.builtin, "__muster", "prelude.h"), "-I", t.root, "-I", t.builtin},
		hostOptions(t.source), []string{"-I", t.groups(), "-fmacro-prefix-map=" + t.prefix() + "=", "-o", output, "-x", "c++", t.mainPath()})...)
	cmd.Env = append(os.Environ(), "LC_ALL=C", "TMPDIR="+t.top)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // so that cancelling also kills the programs that the compiler starts
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	log, err := cmd.CombinedOutput()
	var exit *exec.ExitError
	switch {
	case ctx.Err() != nil:
		return nil, "", ctx.Err()
	case errors.As(err, &exit) && exit.Exited() && len(log) > 0:
		failure := t.failure(string(log))
		failure.Log = nameGPUOnly(failure.Log)
		return nil, "", failure
	case err != nil:
		return nil, "", fmt.Errorf("compile %s with %s: %w", t.source.name(), cxx[0], err)
	}
	data, err := os.ReadFile(output)
	return data, t.tidy(string(log)), err
}

func hostOptions(source Source) []string {
	var flags []string
	for _, o := range source.options() {
		switch o.flag {
		case "-std":
			if o.value >= "c++20" { // the prelude needs C++17, which takes older code too
				flags = append(flags, "-std="+o.value)
			}
		case "-fmad":
			if o.value == "false" {
				flags = append(flags, "-ffp-contract=off")
			}
		case "-I", "-include":
			flags = append(flags, o.flag, o.value)
		case "-D", "-U":
			flags = append(flags, o.flag+o.value)
		}
	}
	return flags
}
