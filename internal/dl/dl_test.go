//go:build cgo

package dl

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// sample stands for a library with a wheel, under names that no host has.
var sample = library{
	title: "Sample", setting: "MUSTER_LIBSAMPLE", files: []string{"libmustersample.so.2", "libmustersample.so.1"},
	wheel: "sample", remedy: "install it",
}

func build(t *testing.T, path, source string) []byte {
	t.Helper()
	cmd := exec.Command("cc", "-shared", "-fPIC", "-Wl,-soname,"+filepath.Base(path), "-o", path, "-x", "c", "-")
	cmd.Stdin = strings.NewReader(source)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	code, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return code
}

func put(t *testing.T, path string, data []byte) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o700)); err != nil {
		t.Fatal(err)
	}
}

// emptyHome returns a folder, with a name that a glob would misread, and unsets all that leads elsewhere.
func emptyHome(t *testing.T) string {
	for name := range strings.FieldsSeq("CUDA_HOME CUDA_PATH CONDA_PREFIX VIRTUAL_ENV PYTHONPATH PYTHONUSERBASE HOME PATH") {
		t.Setenv(name, "")
	}
	return filepath.Join(t.TempDir(), "[a] b")
}

func TestSearchFindsEachLayout(t *testing.T) {
	code := build(t, filepath.Join(t.TempDir(), "libany.so"), "int answer = 42;")
	for _, c := range []struct{ variable, value, folder string }{
		{"CUDA_HOME", "", "lib64"},
		{"CONDA_PREFIX", "", "lib"},
		{"CONDA_PREFIX", "", "lib/python3.12/site-packages/nvidia/sample/lib"},
		{"VIRTUAL_ENV", "", "lib64/python3.9/site-packages/nvidia/cu13/lib"},
		{"HOME", "", ".local/lib/python3.11/site-packages/nvidia/sample/lib"},
		{"PATH", "bin", "lib/python3/dist-packages/nvidia/sample/lib"},
		{"PYTHONPATH", "packages", "packages/nvidia/cu13/lib"},
		{sample.setting, "any", "any"},
		{sample.setting, "", "lib"},
		{sample.setting, "any/libmustersample.so.1", "any"},
	} {
		home := emptyHome(t)
		want := filepath.Join(home, c.folder, "libmustersample.so.1")
		put(t, want, code)
		put(t, filepath.Join(home, "bin", "python3"), nil)
		t.Setenv(c.variable, filepath.Join(home, c.value))
		lib, err := sample.find(os.Getenv(sample.setting))
		if err != nil {
			t.Fatalf("%+v: %v", c, err)
		}
		answer, err := lib.Symbol("answer")
		if err != nil || *(*int32)(answer) != 42 || lib.Path() != want {
			t.Errorf("%+v: loaded %s: %v", c, lib.Path(), err)
		}
		if _, err := lib.Symbol("question"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a missing symbol gave %v", err)
		}
		lib.Close()
	}
}

func TestMissSaysWhereItLookedAndWhy(t *testing.T) {
	code := build(t, filepath.Join(t.TempDir(), "libany.so"), "int answer;")
	home := emptyHome(t)
	t.Setenv("CUDA_HOME", home)
	t.Setenv("VIRTUAL_ENV", home)
	expect := func(setting string, notInstalled bool, parts ...string) {
		t.Helper()
		_, err := sample.find(setting)
		if err == nil || errors.Is(err, ErrNotInstalled) != notInstalled {
			t.Fatalf("got %v; not installed should be %t", err, notInstalled)
		}
		for _, part := range parts {
			if !strings.Contains(err.Error(), part) {
				t.Errorf("no %q in: %v", part, err)
			}
		}
	}
	expect("", true, "cannot find Sample", "the loader's path", home+"/lib64", "-packages/nvidia/sample/lib", "install it", sample.setting)

	broken := filepath.Join(home, "lib64", "libmustersample.so.2")
	put(t, broken, []byte("text"))
	expect("", false, broken+": file too short")

	put(t, filepath.Join(home, "lib", "libmustersample.so.1"), code)
	expect("/absent", false, "/absent: cannot open", "nothing else was tried")
	if _, err := sample.find(""); err != nil {
		t.Errorf("a broken copy hid a good one: %v", err)
	}
}

func TestOpenLoadsNVRTCsBuiltinsFromBesideIt(t *testing.T) {
	const builtins = "libnvrtc-builtins.so.99.0"
	dir := t.TempDir()
	build(t, filepath.Join(dir, "libnvrtc.so.12"), "int answer;")
	build(t, filepath.Join(dir, builtins), "int answer;")
	t.Setenv(NVRTC.Setting(), dir)
	first, err := Open(NVRTC)
	if again, _ := Open(NVRTC); err != nil || again != first {
		t.Fatalf("opened %v, then %v: %v", first, again, err)
	}
	if _, err := load(builtins); err != nil {
		t.Errorf("NVRTC would not find its builtins: %v", err)
	}
}
