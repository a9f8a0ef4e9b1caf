package test

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/internal/api"
	"github.com/muster-gpu/muster/internal/blob"
)

// openRoutes lists the routes that any user may use, each with a body in which BLOCK stands for another user's upload.
// A route that is not here must refuse someone who is neither the job's owner nor an administrator.
var openRoutes = map[string]string{
	"GET /session": "", "GET /openapi.json": "", "POST /tickets": "", "GET /nodes": "", "GET /storage": "", "GET /users": "", "GET /usage": "", "GET /tunings": "",
	"GET /jobs": "", "GET /statuses": "", "GET /jobs/{id}": "", "GET /jobs/{id}/watch": "", "GET /jobs/{id}/wait": "",
	"POST /checkups":              `{"nodes": []}`,
	"POST /jobs":                  `{}`,
	"POST /submissions":           `{"spec": {"command": ["true"], "upload": "."}, "upload": "BLOCK"}`,
	"PUT /blocks/{digest}":        "not those bytes",
	"POST /blocks/{digest}/renew": "",
}

// The verbs that take a job are read from the reference. Each must refuse another user's, unless it is among openVerbs.
var (
	openVerbs = []string{"status", "wait"}
	// verbArguments follow the job's id.
	verbArguments = map[string]string{"signal": "USR1", "exec": "-- env", "update": "--name x", "cancel": "--force", "rm": "--force", "forward": "8080"}
)

// adminVerbs would lead to other users' jobs, or stop them.
var adminVerbs = []string{"backup saved", "drain a", "undrain a", "forget a", "user add eve", "user set alice --admin", "user token bob", "user remove bob",
	"bench tune --apply", "bench tune --reset"}

// member is a user of a team, with jobs that are full of private text.
type member struct {
	*rig
	private          string // is in the commands, environments, logs, failures and files of the jobs
	running, element string
	failed           string
	block            blob.Digest
	jobToken         string // of the running job
}

func TestNoUserReachesAnothersJobOrTheClustersToken(t *testing.T) {
	t.Parallel()
	team := newTeam(t)
	team.startCoordinator()
	team.startNode("a", "--cpus", "8", "--data-dir", team.path("node"))
	alice, bob := joinTeam(team, "alice"), joinTeam(team, "bob")
	for _, pair := range [][2]*member{{alice, bob}, {bob, alice}} {
		user, other := pair[0], pair[1]
		secrets := []string{other.private, other.token().Secret(), other.jobToken, team.token().Secret(), team.token().Bearer()}
		expectNoneOf := func(what, text string) {
			t.Helper()
			if slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(text, secret) }) {
				t.Errorf("%s gets a secret through %s: %.2000s", user.account, what, text)
			}
		}
		user.tryEveryRoute(other, expectNoneOf)
		user.tryEveryVerb(other, expectNoneOf)
		expectNoneOf("a job", user.readAllFromAJob(team))
	}
	for _, m := range []*member{alice, bob} {
		if status := m.status(m.running); status.Name != "sh" || !allStarted(status) || status.Reason != "" {
			t.Errorf("another user has changed %+v", status)
		}
		m.write("go", "")
		m.muster("wait", m.running)
	}
}

func joinTeam(team *rig, name string) *member {
	m := &member{rig: team.as(name).with("MUSTER_TOKEN=" + team.addUser(name).token().Secret()), private: "private-to-" + name}
	m.shell("mkdir code; echo " + m.private + " > code/data")
	m.block = blob.Sum([]byte(m.private + "\n"))
	const spread = `echo $KEY; echo $KEY >&2; echo $KEY > $MUSTER_OUTPUT_DIR/out; `
	// Any account can see the words of a process on its host, so only the jobs that have ended have private ones.
	m.running = m.submit("--env", "KEY="+m.private, "--", "sh", "-c", spread+`stat -c %U $MUSTER_OUTPUT_DIR/out > owner; echo $MUSTER_TOKEN > token; `+waitForGo)
	m.failed = m.submit("--env", "KEY="+m.private, "--upload", "code", "--", "sh", "-c", spread+"exit 3", m.private)
	m.element = m.submit("--array", "0-0", "--", "echo", m.private) + ".0"
	m.muster("wait", m.element)
	m.fails(3, "", "wait", m.failed)
	m.jobToken = m.awaitFile("token")

	m.expectOwner("token", name)
	m.expectFile("owner", name+"\n")
	m.muster("fetch", m.failed, "--out", "outputs")
	m.expectFile("outputs/rank-0/out", m.private+"\n")
	for _, verb := range []string{"status", "logs"} {
		if text := m.muster(verb, m.failed); !strings.Contains(text, m.private) {
			m.t.Fatalf("its own user does not see the private text in %s", text)
		}
	}
	return m
}

// tryEveryRoute uses each route of the table on the other's jobs, with each kind of credential that the member has.
func (m *member) tryEveryRoute(other *member, expectNoneOf func(what, text string)) {
	page := m.logIn(m.muster("dashboard"))
	credentials := map[string]asker{"a personal token": m.bearing(m.token().Secret()), "a job's token": m.bearing(m.jobToken), "a page's session": page.ask}
	stranger := m.bearing("")
	for _, row := range api.Rows {
		body, open := openRoutes[row.Pattern]
		if open != (row.Rule == api.Anyone) || !slices.Contains([]api.Rule{api.Anyone, api.Owner, api.Admin}, row.Rule) {
			m.t.Fatalf("the route %s has the rule %q, and being among openRoutes is %t", row.Pattern, row.Rule, open)
		}
		if !open && row.HasJSON() {
			body = `{"force": true}`
		}
		body = strings.ReplaceAll(body, "BLOCK", string(other.block))
		ids := []string{other.failed, other.element, other.running}
		switch {
		case !strings.Contains(row.Pattern, "{id}"):
			ids = ids[:1]
		case open && row.Lane == api.Long: // it would wait for the running one
			ids = ids[:2]
		}
		for _, id := range ids {
			path := strings.NewReplacer("{id}", id, "{digest}", string(other.block), "{name}", other.account).Replace(row.Path()) + "?all=true&elements=true&force=true"
			if status, text := stranger(row.Method(), path, body); status != http.StatusUnauthorized {
				m.t.Errorf("%s %s with no token: got %d %s", row.Method(), path, status, text)
			}
			for credential, ask := range credentials {
				status, text := ask(row.Method(), path, body)
				what := fmt.Sprint(row.Method(), " ", path, " with ", credential)
				expectNoneOf(what, text)
				usesBlock := strings.Contains(path+body, string(other.block))
				switch {
				case !open && status != http.StatusForbidden,
					open && row.Method() == http.MethodGet && row.Page && status != http.StatusOK,
					open && usesBlock && status == http.StatusOK && !strings.Contains(text, `"kept":false`):
					m.t.Errorf("%s: got %d %s", what, status, text)
				}
			}
		}
	}
	for _, query := range []string{"", "?key=" + string(other.block)} {
		status, text := credentials["a personal token"]("GET", api.Prefix+"/jobs/"+m.failed+"/blocks/"+string(other.block)+query, "")
		if expectNoneOf("a block that it asks for by way of its own job", text); status == http.StatusOK {
			m.t.Errorf("another user's block is handed out: %s", text)
		}
	}
}

func (m *member) tryEveryVerb(other *member, expectNoneOf func(what, text string)) {
	reference, err := os.ReadFile(checkout + "/docs/reference.md")
	m.must(err)
	refusals := map[string]string{}
	for _, use := range regexp.MustCompile("```\nmuster ([a-z ]+) \\[?JOB").FindAllStringSubmatch(string(reference), -1) {
		if verb := use[1]; slices.Contains(openVerbs, verb) {
			refusals[verb+" "+other.failed] = ""
			refusals[verb+" --json "+other.element] = ""
		} else {
			id := cmp.Or(map[string]string{"rm": other.failed, "rerun": other.failed, "bench show": other.failed}[verb], other.running)
			refusals[verb+" "+id+" "+verbArguments[verb]] = "belongs to " + other.account
		}
	}
	if len(refusals) < 10 {
		m.t.Fatalf("the reference has only %q", refusals)
	}
	for _, line := range adminVerbs {
		refusals[line] = "only an administrator"
	}
	for _, line := range []string{"jobs -a", "jobs -a --json", "nodes --json", "users --json", "usage"} {
		refusals[line] = ""
	}
	for line, refusal := range refusals {
		p := m.start("muster", strings.Fields(line)...)
		if code := p.wait(); refusal != "" && (code == 0 || !strings.Contains(p.output(), refusal)) || refusal == "" && code == 2 {
			m.t.Errorf("want %q from %s", refusal, p)
		}
		expectNoneOf("muster "+line, p.output())
	}
}

// readAllFromAJob returns all that a job can read of the team's files and of its processes.
func (m *member) readAllFromAJob(team *rig) string {
	paths := []string{team.path("alice"), team.path("bob"), team.path("node"), team.path("coordinator"), team.path("home"), team.path("tmp")}
	script := "find " + strings.Join(paths, " ") + " -type f -size -1000 -exec cat {} +\n"
	for _, d := range team.descendants() {
		script += fmt.Sprintf("cat /proc/%d/environ /proc/%[1]d/cmdline\n", d.pid)
	}
	found := m.muster("run", "--", "sh", "-c", "exec 2>/dev/null\n"+script+"env")
	if !strings.Contains(found, "KEY="+m.private) {
		m.t.Fatalf("the job does not even find its own user's secrets: %.2000s", found)
	}
	return found
}
