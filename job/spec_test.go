package job

import (
	"errors"
	"strings"
	"testing"
)

// specWith returns a command, or with kernel set a kernel job, with "key=value" settings.
func specWith(t *testing.T, kernel bool, settings string) *Spec {
	t.Helper()
	spec := &Spec{Command: []string{"true"}}
	if kernel {
		spec = &Spec{Kernel: &Kernel{}}
	}
	for setting := range strings.FieldsSeq(settings) {
		key, value, _ := strings.Cut(setting, "=")
		if err := spec.Set(key, value); err != nil {
			t.Fatalf("%s: %v", setting, err)
		}
	}
	return spec
}

func TestSetRefusesBadValues(t *testing.T) {
	for setting, want := range map[string]string{
		"nnodes=0": "1 or more", "nnodes=two": "whole number", "nproc_per_node=-1": "nor gpu", "gpus_per_node=-1": "0 or more",
		"device=tpu": "auto, gpu or cpu", "gpu_memory=lots": "not a size", "memory=0": "above 0", "grace=30": "with its unit",
		"no_requeue=maybe": "neither true nor false", "export=some": "neither all nor none", "colour=red": "unknown setting",
	} {
		key, value, _ := strings.Cut(setting, "=")
		if err := new(Spec).Set(key, value); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", setting, err, want)
		}
	}
}

func TestValidateRefusesContradictions(t *testing.T) {
	for _, c := range []struct {
		kernel         bool
		settings, want string
	}{
		{false, "device=gpu", "--gpus-per-node"},
		{false, "sms=8", "--sms is for kernel jobs"},
		{false, "streams=2", "asks for none"},
		{false, "gpus_per_node=0 gpu_memory=1G", "both for GPUs and for none"},
		{true, "device=cpu gpus_per_node=1", "both for GPUs and for none"},
		{true, "gpus_per_node=4 nproc_per_node=2", "idle"},
		{false, "nnodes=100 nproc_per_node=100", "10000 ranks"},
		{false, "name=a\x1b[2Jb", "printable"},
		{false, "env==x", "needs a name"},
	} {
		err := specWith(t, c.kernel, c.settings).Validate()
		if _, invalid := errors.AsType[*InvalidError](err); !invalid || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.settings, err, c.want)
		}
	}
	if err := new(Spec).Validate(); err == nil {
		t.Error("an empty job passed")
	}
}

func TestRanks(t *testing.T) {
	for settings, want := range map[string]int{
		"": 1, "nnodes=3": 3, "nnodes=2 gpus_per_node=4": 8, "gpus_per_node=0": 1, "gpus_per_node=2 nproc_per_node=5": 5,
		"nproc_per_node=gpu gpus_per_node=2": 2, "nproc_per_node=gpu": 0,
	} {
		if got, known := specWith(t, false, settings).Ranks(); got != want || known != (want > 0) {
			t.Errorf("%q: %d ranks, known %t; want %d", settings, got, known, want)
		}
	}
}
