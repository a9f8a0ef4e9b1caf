package slurm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/job"
)

func TestDirectivesBecomeSettings(t *testing.T) {
	for lines, want := range map[string]string{
		"--nodes=2|--ntasks-per-node=8|--gres=gpu:a100:8|-c 4|--mem=4000|-t 1-12:00:00": "nnodes=2 gpus_per_node=8 cpus_per_rank=4 memory=4000M time=1-12:00:00",
		"-N2 -G 8 # two -n 9|-p gpu --exclusive":                                        "nnodes=2 gpus_per_node=4 nproc_per_node=1 --exclusive --partition",
		"--ntasks 8|--ntasks-per-node 4|--gpus-per-task=2|--mem-per-cpu=2G":             "nnodes=2 gpus_per_node=8 nproc_per_node=4 memory=8G",
		"--nodes=2-4|--gres=gpu,scratch:9|--time=90|-J 'my job'":                        "nnodes=2:4 gpus_per_node=1 time=90m name=my job --gres",
		"--gpus-per-node=h100:2|--ntasks-per-gpu=2|--cpus-per-gpu=8|--mem-per-gpu=1g":   "gpus_per_node=2 nproc_per_node=4 cpus_per_rank=4 memory=2G",
		"--gres=shard:2":                                                  "gpus_per_node=1 --gres",
		"-n 2|--tres-per-task=cpu=4,gres/gpu=2":                           "gpus_per_node=4 nproc_per_node=2 --tres-per-task",
		"--gpus-per-socket=2|--sockets-per-node=2":                        "gpus_per_node=4 nproc_per_node=1",
		"-a 1-100%8|--time=10:30|--mem=0|-N 4|-N 1":                       "time=10m30s array=1-100%8 --mem",
		"-N $NODES|-t UNLIMITED\n##SBATCH -N 3\n# SBATCH -N 3\necho|-N 4": "--nodes --time",
	} {
		text := "\ufeff#!/bin/bash\r\n\r\n#SBATCH " + strings.ReplaceAll(lines, "|", "\r\n#SBATCH ")
		translation := (&Script{options: parse(strings.NewReader(text))}).Translate()
		var got []string
		for _, setting := range translation.Settings {
			got = append(got, setting.Key+"="+setting.Value)
		}
		if got := strings.Join(append(got, translation.Omitted...), " "); got != want {
			t.Errorf("%s: got %s", lines, got)
		}
	}
	for line, want := range map[string]bool{"-N 2 -n 3": true, "-N 2 -G 3": true, "-N 2 -n 4 -G 2": false, "-n 3": false} {
		if got := (&Script{options: parse(strings.NewReader("#SBATCH " + line))}).Translate().Rounded; got != want {
			t.Errorf("%s: rounded is %v", line, got)
		}
	}
	if got := indexes("0-9:4,20-21%2"); got != "0,4,8,20-21%2" {
		t.Errorf("got %s", got)
	}
}

func TestOnlyAScriptThatIsRunIsRead(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "job.sh"), []byte("#SBATCH -N 2\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	for command, want := range map[string]bool{
		"./job.sh": true, "job.sh a": true, "/bin/bash -euo pipefail job.sh": true, "python3.12 -u job.sh": true,
		"env A=1 ./job.sh": true, "timeout -s INT 5 nice -n 3 bash job.sh": true, "sh -c job.sh": true, "env A=1": false, "nice /bin/cat job.sh": false,
		"python -W ignore -X dev job.sh": true, "python -O -Wonce job.sh": true, "bash -O extglob +x job.sh": true, "bash -lc './job.sh'|tee": true,
		"cat job.sh": false, "bash other.sh job.sh": false, "bash": false, "bash /dev/zero": false,
	} {
		if got := Find(&job.Spec{Command: strings.Fields(command), Upload: dir}); (got != nil) != want {
			t.Errorf("%s: got %v", command, got)
		}
	}
}
