package test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/job"
)

// addUser returns the rig with the new user's personal token.
func (r *rig) addUser(name string, flags ...string) *rig {
	r.t.Helper()
	return r.withPrinted(append([]string{"user", "add", name}, flags...)...)
}

// withPrinted returns the rig with the token that a command prints.
func (r *rig) withPrinted(args ...string) *rig {
	r.t.Helper()
	printed := r.muster(args...)
	if len(strings.Fields(printed)) != 1 {
		r.t.Fatalf("more than a token was printed: %q", printed)
	}
	return r.with("MUSTER_TOKEN=" + strings.TrimSpace(printed))
}

// usageOf returns a zero row for a user who has held nothing.
func (r *rig) usageOf(user string, flags ...string) job.Usage {
	r.t.Helper()
	rows := decode[[]job.Usage](r, append([]string{"usage"}, flags...)...)
	if at := slices.IndexFunc(rows, func(row job.Usage) bool { return row.User == user }); at >= 0 {
		return rows[at]
	}
	return job.Usage{}
}

func TestATeamSharesACluster(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	r.startNode("a", "--shared-account", "--cpus", "8")
	for name, test := range map[string]func(admin *rig){
		"a personal token is a login":          logsInWithAPersonalToken,
		"caps hold":                            keepsToCaps,
		"a webhook hears of a job's end":       tellsAWebhook,
		"a job runs muster as its user":        runsMusterInAJob,
		"a mistaken command changes no user":   refusesBadUsers,
		"usage outlives a job and its removal": countsUsage,
	} {
		t.Run(name, func(t *testing.T) {
			admin := r.with()
			admin.t, admin.dir = t, t.TempDir()
			test(admin)
		})
	}

	users, usage := r.muster("users", "--json"), r.usageOf("counted")
	r.coordinator.kill()
	r.startCoordinator()
	if usersNow, usageNow := r.muster("users", "--json"), r.usageOf("counted"); usersNow != users || usageNow != usage {
		t.Errorf("after a crash, got %s and %+v, want %s and %+v", usersNow, usageNow, users, usage)
	}
}

func logsInWithAPersonalToken(admin *rig) {
	secret := admin.addUser("ada").token().Secret()
	admin.write("ada.token", secret+"\r\n")
	ada := admin.with("MUSTER_TOKEN=", "MUSTER_ADDR=", "HOME="+admin.mkdir("home"))
	ada.muster("login", admin.addr, "--token-file", "ada.token")
	if status := decode[job.Status](ada, "wait", ada.submit("true")); status.User != "ada" {
		admin.t.Errorf("got %+v", status)
	}
	ada.fails(2, "only an administrator", "user", "add", "eve")
	admin.muster("user", "set", "ada", "--admin")
	ada.muster("user", "set", "ada", "--admin=false")
	ada.fails(2, "only an administrator", "drain", "a")

	replaced := admin.withPrinted("user", "token", "ada")
	ada.fails(job.ExitOther, "it was replaced", "jobs")
	ada.fails(job.ExitOther, "it was replaced", "login", admin.addr, "--token-file", "ada.token")
	replaced.muster("jobs")
	replaced.start("node", "--join", admin.addr, "--name", "b").expect(job.ExitOther, "personal token")
}

func keepsToCaps(admin *rig) {
	capped, other := admin.addUser("capped", "--max-cpus", "2", "--max-priority", "1"), admin.addUser("other")
	capped.fails(2, "capped's cap is 2 CPU slots, and it needs 3", "run", "--nproc-per-node", "3", "true")
	capped.fails(2, "the priority 2 is over capped's cap of 1", "run", "--priority", "2", "true")
	other.fails(2, "the priority 1 is over other's cap of 0", "run", "--priority", "1", "true")

	running := capped.submitUntilGo()
	capped.awaitStatus(running, allStarted)
	waiting := capped.submit("--nproc-per-node", "2", "--priority", "1", "true")
	if status := other.status(waiting); status.ReasonCode != job.WaitsForCap || !strings.Contains(other.muster("jobs"), "capped's cap of 2 CPU slots") {
		admin.t.Errorf("got %+v", status)
	}
	capped.fails(2, "the priority 2 is over capped's cap of 1", "update", waiting, "--priority", "2")
	admin.muster("hold", waiting)
	capped.fails(2, "only an administrator may release it", "release", waiting)
	admin.muster("release", waiting)
	admin.fails(2, `did you mean "capped"?`, "cancel", "--user", "caped")
	admin.muster("cancel", "--user", "other")
	other.muster("run", "--nproc-per-node", "7", "true")
	admin.muster("user", "set", "capped", "--max-cpus", "none", "--max-priority", "0")
	admin.coordinator.await(`/users/capped" max_cpus=none max_priority=0`)
	capped.muster("wait", waiting)
	capped.fails(2, "the priority 1 is over capped's cap of 0", "rerun", waiting)
	capped.muster("cancel", running)
}

func tellsAWebhook(admin *rig) {
	type message struct {
		Text string
		Job  job.Summary
	}
	messages := make(chan message, 10)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		var m message
		if err := json.NewDecoder(request.Body).Decode(&m); err != nil {
			admin.t.Error(err)
		}
		messages <- m
	}))
	defer server.Close()
	told := admin.addUser("told", "--webhook", server.URL+"/hush")
	id := told.submit("--name", "<!here>", "--array", "0-1", "true")
	select {
	case m := <-messages:
		if !strings.HasPrefix(m.Text, "Array "+id+" (&lt;!here&gt;) of told succeeded") || m.Job.ID != id {
			admin.t.Errorf("got %+v", m)
		}
	case <-time.After(waitTimeout):
		admin.t.Fatal("no message came")
	}
	if shown := admin.muster("users") + admin.muster("users", "--json") + admin.coordinator.output(); strings.Contains(shown, "hush") {
		admin.t.Errorf("the URL is shown in %s", shown)
	}
}

func runsMusterInAJob(admin *rig) {
	boss := admin.addUser("boss", "--admin").with("PATH=/usr/bin:/bin")
	const script = `echo $MUSTER_TOKEN > parent
muster run -- sh -c 'echo $MUSTER_TOKEN > child; echo $MUSTER_JOB_ID > id'
muster drain a`
	boss.fails(2, "only an administrator", "run", "--", "sh", "-ec", script)
	boss.fails(2, "a job's token has no administrator's rights", "run", "--", "muster", "run", "--priority", "99", "true")
	parent := admin.awaitFile("parent")
	if status := admin.status(admin.awaitFile("id")); status.User != "boss" || admin.awaitFile("child") == parent {
		admin.t.Errorf("got %+v, with the token %s", status, admin.awaitFile("child"))
	}
	admin.with("MUSTER_TOKEN="+parent).fails(job.ExitOther, "which has ended", "jobs")
}

func refusesBadUsers(admin *rig) {
	admin.addUser("steady")
	before := admin.muster("users", "--json")
	for words, line := range map[string]string{
		`there is a user "steady" already`: "add steady --admin",
		"Unix account":                     "add a/b",
		"neither a whole number":           "add new --max-gpus -1",
		"starts with https://":             "set steady --max-gpus 1 --webhook example.org",
		"what should change?":              "set steady",
		`did you mean "steady"?`:           "remove stedy",
		`did you mean "remove"?`:           "remov steady",
	} {
		admin.fails(2, words, strings.Fields("user "+line)...)
	}
	if after := admin.muster("users", "--json"); after != before {
		admin.t.Errorf("the users are now %s", after)
	}
}

func countsUsage(admin *rig) {
	counted := admin.addUser("counted")
	id := counted.submit("--nproc-per-node", "2", "--max-restarts", "1", "--", "sh", "-c", "test $MUSTER_ATTEMPT = 1")
	status := decode[job.Status](counted, "wait", id)
	held := 2 * (status.History[0].Ended.Sub(status.History[0].Started) + status.Ended.Sub(*status.Started)).Seconds()
	counted.muster("rm", id)
	admin.muster("user", "remove", "counted")
	if got := admin.usageOf("counted", "--since", "7d"); got.Jobs != 1 || got.GPUSeconds != 0 || got.CPUSeconds < held-0.01 || got.CPUSeconds > held+0.01 {
		admin.t.Errorf("got %+v, want %v CPU seconds", got, held)
	}
	if table := admin.muster("usage", "--by-day"); !strings.Contains(table, status.Ended.Local().Format(time.DateOnly)+"  counted") {
		admin.t.Errorf("got %s", table)
	}
}

func TestLostRightsEndStreamsAndSessionsOnEveryCoordinator(t *testing.T) {
	t.Parallel()
	p := startPeers(newRig(t))
	p.startNode("a", "--shared-account")
	ada, boss := p.addUser("ada"), p.addUser("boss", "--admin")
	adas, roots := ada.submit("--grace", "10m", "--", "sh", "-c", "trap '' TERM; "+untilGo), p.submit("--", "sh", "-c", untilGo)
	var watchers, readers []*process
	var pages []visitor
	for _, addr := range p.addrs {
		watchers = append(watchers, ada.start("muster", "logs", "-f", adas, "--addr", addr).await("before"))
		readers = append(readers, boss.start("muster", "logs", "-f", roots, "--addr", addr).await("before"))
		pages = append(pages, ada.logIn(ada.muster("dashboard", "--addr", addr)))
	}
	p.muster("user", "set", "boss", "--admin=false")
	p.muster("user", "remove", "ada")
	for i := range p.addrs {
		readers[i].expect(2, "no longer an administrator")
		watchers[i].expect(job.ExitOther, "its user was removed")
		pages[i].expect(http.StatusUnauthorized, "GET", "/api/v1/jobs", "")
	}
	p.write("go", "")
	p.fails(job.ExitOther, "who removed its user", "wait", adas)
	p.addUser("ada").muster("logs", adas)
	ada.fails(job.ExitOther, "its user was removed", "jobs")
	p.muster("wait", roots)
}

func TestTheClustersTokenCanBeReplaced(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	r.write("token", r.token().Secret())
	r.startNode("a", "--shared-account", "--token-file", "token")
	stale, ada := r.with(), r.addUser("ada")
	id := ada.submit("--", "sh", "-c", untilGo)
	ada.awaitStatus(id, allStarted)

	r.coordinator.signal(syscall.SIGTERM)
	r.coordinator.wait()
	r.env = append(r.env, "MUSTER_TOKEN="+cluster.NewToken().Secret())
	r.startCoordinator()
	r.nodes["a"].await("this daemon's is stale")
	stale.start("node", "--join", r.addr, "--name", "b").expect(job.ExitOther, "wrong token")
	ada.fails(job.ExitOther, "the cluster's own token has been replaced", "jobs")
	oldPin, newPin := fmt.Sprintf("%x", stale.token().Pin()), fmt.Sprintf("%x", r.token().Pin())
	for _, token := range []string{ada.token().Secret(), strings.Replace(ada.token().Secret(), oldPin, newPin, 1)} {
		if status, text := r.bearing(token)("GET", "/api/v1/jobs", ""); status != http.StatusUnauthorized {
			t.Errorf("an old personal token gets %d %s", status, text)
		}
	}

	r.write("token", r.token().Secret())
	r.nodes["a"].signal(syscall.SIGHUP)
	ada = r.withPrinted("user", "token", "ada")
	r.write("go", "")
	ada.muster("wait", id)
	r.expectLines(ada.muster("logs", id), "after 0", "before")
	r.eventually(func() error {
		if path := r.coordinatorHolds(ada.token().Hash()); path == "" {
			return errors.New("not even the hash of a personal token is found on disk")
		}
		return nil
	})
	if secret := ada.token().Secret(); r.coordinatorHolds(secret[strings.LastIndexByte(secret, '-'):][1:]) != "" {
		t.Error("the coordinator stores a personal token")
	}
}
