package test

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/job"
)

func eachMPI(t *testing.T, test func(*testing.T, mpiKit)) {
	t.Parallel()
	for _, kit := range mpiKits() {
		t.Run(kit.name, func(t *testing.T) {
			t.Parallel()
			test(t, kit)
		})
	}
}

// failMPI runs a job that must fail, and returns why it did.
func (r *rig) failMPI(exitCode int, code job.FailureCode, words string, args ...string) *job.Failure {
	r.t.Helper()
	id := r.submit(append([]string{"--grace", "1s"}, args...)...)
	r.fails(exitCode, words, "wait", id)
	failure := r.status(id).Failure
	if failure.Code != code {
		r.t.Errorf("got %+v, want the code %s", failure, code)
	}
	return failure
}

func TestMPIAcrossHosts(t *testing.T) {
	eachMPI(t, func(t *testing.T, kit mpiKit) {
		r := newRig(t)
		program := kit.mustBuild(r, "sum_mpi.c")
		l := newLAN(r)
		l.serve(1)
		l.addNode("a", 2)
		l.addNode("b", 2)
		r.expectLines(l.ask("run", "-N", "2", "--nproc-per-node", "2", "--", program), sums(2, 2)...)
	})
}

func TestMPIBehindWrappers(t *testing.T) {
	eachMPI(t, func(t *testing.T, kit mpiKit) {
		r := newMPIRig(t)
		program := kit.mustBuild(r, "sum_mpi.c")
		r.serveNodes([]string{"a", "b"})

		// The first attempt aborts under a script that would hide it. The second runs two programs in turn.
		id := r.submit("-N", "2", "--nproc-per-node", "2", "--max-restarts", "1", "--", "bash", "-c", `
			if [ $MUSTER_ATTEMPT = 0 ]; then $0 abort; exit 0; fi
			$0 >/dev/null && $0`, program)
		r.muster("wait", id)
		r.expectLines(r.muster("logs", id, "--attempt", "1"), sums(2, 2)...)

		if failure := r.failMPI(42, job.FailureRank, "called MPI_Abort with code 42", "-N", "2", "--", "sh", "-c", "$0 abort; true", program); failure.Rank != 1 {
			t.Errorf("got %+v", failure)
		}
		if log := r.muster("logs", "2"); !strings.Contains(log, "[1] last words") {
			t.Errorf("got %s", log)
		}
		if failure := r.failMPI(job.ExitOther, job.FailureMPI, "without calling MPI_Init", "-N", "2", "--", "sh", "-c", "[ $RANK = 1 ] || $0", program); failure.Rank != 1 {
			t.Errorf("got %+v", failure)
		}
		if kit.name != "mpich" { // Debian's cannot spawn under any launcher, and does not ask
			spawner := r.start("muster", "run", "-N", "2", "--grace", "1s", "--", program, "spawn")
			if spawner.wait() == 0 || !strings.Contains(spawner.output(), "ranks are fixed when it starts") {
				t.Errorf("got %s", spawner)
			}
		}

		// With no address but loopback's, a variable of Intel's has PMI-1 served on a descriptor.
		r.expectLines(r.muster("run", "-N", "2", "-e", "I_MPI_PIN=0", "--", "sh", "-c", "[ -S /dev/fd/$PMI_FD ] && PMI_PORT=none:1 $0", program), sums(2, 1)...)

		own := []string{"[0] rank 0 of 2, 2 here, sum 3", "[0] rank 1 of 2, 2 here, sum 3"}
		r.expectLines(r.muster("run", "-N", "2", "--", "sh", "-c", `[ $RANK = 1 ] || $0 -n 2 $1`, kit.launcher, program), own...)
		// With some versions of libpmix, the line above holds only if that inherits its host's name.
		r.muster("run", "-N", "2", "--", "sh", "-c", `host=$(uname -n); [ $PMIX_HOSTNAME = ${host%%.*} ]`)
	})
}

func TestMPIStartsAndEndsAcrossKilledNodes(t *testing.T) {
	eachMPI(t, func(t *testing.T, kit mpiKit) {
		r := newMPIRig(t)
		program := kit.mustBuild(r, "sum_mpi.c")
		r.startCoordinator()
		r.startNode("a", "--data-dir", "a")
		r.startNode("b", "--data-dir", "b")
		id := r.submit("-N", "2", "--", "sh", "-c", `until [ -e begin ]; do sleep 0.05; done; echo >began$RANK; exec $0 wait`, program)
		r.awaitStatus(id, allStarted)

		r.nodes["a"].kill()
		r.write("begin", "")
		r.awaitFile("began0")
		r.awaitFile("began1")
		r.startNode("a", "--data-dir", "a")
		r.start("muster", "logs", "-f", id).await("[0] waiting").await("[1] waiting")
		r.expectLines(r.muster("exec", id, "--", "sh", "-c", "echo ${PMI_PORT-no} ${PMIX_RANK-no}"), "no no")

		r.nodes["b"].kill()
		r.write("go", "")
		r.startNode("b", "--data-dir", "b")
		r.muster("wait", id)
		r.expectLines(r.muster("logs", id), slices.Sorted(slices.Values(append(sums(2, 1), "[0] waiting", "[1] waiting")))...)
		r.expectFirstAttempt(id)
	})
}

func TestOpenMPIFailsWithoutItsLibpmix(t *testing.T) {
	t.Parallel()
	r := newMPIRig(t)
	program := mpiKits()[0].mustBuild(r, "sum_mpi.c")
	r.serveNodes([]string{"a"})
	r.failMPI(job.ExitOther, job.FailureMPI, "MUSTER_LIBPMIX is /nowhere", "--nproc-per-node", "2", "--", "env", "MUSTER_LIBPMIX=/nowhere", program)
	if log := r.muster("logs", "1"); strings.Contains(log, "of 1") {
		t.Errorf("a rank ran alone: %s", log)
	}

	waiting := r.start("muster", "run", "--nproc-per-node", "2", "--grace", "1s", "--", program, "wait").await("[0] waiting").await("[1] waiting")
	r.signalNamed("muster-pmix", syscall.SIGKILL)
	waiting.expect(job.ExitOther, "libpmix serves Open MPI ended (killed by SIGKILL)")
}

func TestLibpmixRunsAsTheJobsUser(t *testing.T) {
	t.Parallel()
	if err := leaveNetwork(t); err != nil {
		t.Skip(err)
	}
	team := newTeam(t)
	program := mpiKits()[0].mustBuild(team, "sum_mpi.c")
	run := team.serveNodes([]string{"a"}).as("alice").start("muster", "run", "--nproc-per-node", "2", "--", program, "wait").await("[0] waiting")
	var uids []int
	for _, d := range team.descendants() {
		if maps, _ := os.ReadFile(d.proc("maps")); strings.Contains(string(maps), "libpmix") {
			uids = append(uids, team.uidOf(d.pid))
		}
	}
	if alice := teamUIDs["alice"]; !slices.Equal(uids, []int{alice, alice, alice}) {
		t.Errorf("libpmix is loaded by the users %v, want alice's two ranks and her helper", uids)
	}
	team.write("alice/go", "")
	run.expect(0).await(sums(1, 2)[1])
}

func TestJobsThatAreNotMPISeeLittleOfIt(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	const count = `env | grep -cE '^(PMI|OMPI_|MPIR_)'; true`
	// Frameworks take these for a sign of mpirun.
	r.expectLines(r.muster("run", "-N", "2", "--", "sh", "-c",
		`echo ${PMI_ID}${PMI_RANK}${PMI_SIZE}${OMPI_COMM_WORLD_RANK}${OMPI_COMM_WORLD_SIZE}${OMPI_MCA_orte_hnp_uri}`), "[0] 0", "[1] 1")
	r.expectLines(r.muster("run", "-N", "2", "--export", "none", "--mpi", "none", "--", "sh", "-c", count), "[0] 0", "[1] 0")
	r.expectLines(r.muster("run", "--export", "none", "--", "sh", "-c", count), "0")
	r.fails(2, "neither auto nor none", "run", "--mpi", "pmix", "--", "true")

	r.write("submit", `[ $RANK = 1 ] || muster run -- sh -c "`+count+`"`)
	r.expectLines(r.muster("run", "-N", "2", "--export", "none", "--", "sh", "submit"), "[0] 0")
}
