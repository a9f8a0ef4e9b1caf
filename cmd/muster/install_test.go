package main

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/cluster"
)

var install = flag.Bool("install", false, "build a release archive and `go install` from a git URL, which takes minutes with a cold cache")

const checkout = "../.."

func needCheckout(t *testing.T) {
	if _, err := os.Stat(checkout + "/go.mod"); err != nil {
		t.Skipf("the checkout is not beside this binary: %v", err)
	}
}

// inCheckout runs a script with the developer's own environment and caches, and no limit but the test's.
func inCheckout(t *testing.T, script string, variables ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "-ec", script)
	cmd.Dir, cmd.Env = checkout, append(os.Environ(), variables...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// useAsNewUser runs the main job with an installed binary, outside the checkout and never as root.
func (r *rig) useAsNewUser(binary, version string) {
	command := []string{"sh", "-ec", `"$0" version; "$0" schema; "$0" example kmeans; "$0" run --local 2 -f kmeans/job.yaml`, binary}
	if os.Getuid() == 0 {
		r.start("chown", "-R", "65534:65534", filepath.Dir(r.dir)).expect(0)
		command = append([]string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}, command...)
	}
	p := r.with("MUSTER_CACHE_DIR=").start(command[0], command[1:]...).expect(0)
	for _, want := range []string{"muster " + version + ", ", `"title": "Muster job file"`, "members = [25000, 25000, 25000, 25000]"} {
		if !strings.Contains(p.stdout.String(), want) {
			r.t.Errorf("no %q in %s", want, p)
		}
	}
}

func TestInstallFromAnArchive(t *testing.T) {
	if !*install {
		t.Skip("opt-in: -install")
	}
	r := newRig(t)
	name := "muster-v0.0.1-linux-" + runtime.GOARCH
	if said := inCheckout(t, `scripts/release.sh v0.0.1 "$OUT"`, "OUT="+r.dir); said != r.path(name+".tar.gz\n") {
		t.Errorf("the build should print only its archive, and printed:\n%s", said)
	}
	r.start("sh", "-ec", `sha256sum -c SHA256SUMS; tar xf "$0.tar.gz"; cd "$0"
		ls LICENSE docs/install.md systemd/system/muster-node.service licenses/github.com/hashicorp/memberlist@*/LICENSE`, name).expect(0)
	r.useAsNewUser(r.path(name+"/muster"), "v0.0.1")
}

// It installs the last commit. Other modules come from the local cache, so nothing goes over a network.
func TestInstallFromAGitURL(t *testing.T) {
	if !*install {
		t.Skip("opt-in: -install")
	}
	r := newRig(t)
	inCheckout(t, `
		git init -q --bare "$REPOSITORY"
		git -C "$REPOSITORY" fetch -q --update-shallow "$PWD" HEAD:refs/tags/v0.0.2
		export GOPROXY=file://$(go env GOMODCACHE)/cache/download GOSUMDB=off GIT_ALLOW_PROTOCOL=file
		export GOPRIVATE=github.com/muster-gpu GIT_CONFIG_COUNT=1
		export GIT_CONFIG_KEY_0=url.file://$REPOSITORY.insteadOf GIT_CONFIG_VALUE_0=https://github.com/muster-gpu/muster
		GOMODCACHE=$MODULES go install -trimpath -modcacherw github.com/muster-gpu/muster/cmd/muster@v0.0.2`,
		"REPOSITORY="+r.path("muster.git"), "MODULES="+r.path("modules"), "GOBIN="+r.path("bin"))
	r.useAsNewUser(r.path("bin/muster"), "v0.0.2")
}

// installUnits copies the units of a scope into the rig, with their paths moved there too, and returns their command lines.
func (r *rig) installUnits(scope string) map[string]string {
	moved := strings.NewReplacer("/usr/local/bin", binDir, "%h/.local/bin", binDir, "/etc/", r.dir+"/", "%E", r.dir, "/var/lib", r.dir)
	commands := map[string]string{}
	for _, role := range []string{"coordinator", "node"} {
		name := "muster-" + role + ".service"
		text, err := os.ReadFile(filepath.Join(checkout, "packaging/systemd", scope, name))
		if err != nil {
			r.t.Fatal(err)
		}
		unit := moved.Replace(string(text))
		r.write(name, unit)
		commands[role] = regexp.MustCompile(`(?m)^ExecStart=(.*)`).FindStringSubmatch(unit)[1]
	}
	return commands
}

func TestSystemdUnits(t *testing.T) {
	t.Parallel()
	needCheckout(t)
	for _, scope := range []string{"system", "user"} {
		t.Run(scope+" units verify", func(t *testing.T) {
			if _, err := exec.LookPath("systemd-analyze"); err != nil {
				t.Skip("systemd is not installed")
			}
			r := newRig(t)
			r.installUnits(scope)
			p := r.with("XDG_RUNTIME_DIR="+r.mkdir("run")).start("systemd-analyze", "--"+scope, "verify", "./muster-coordinator.service", "./muster-node.service").expect(0)
			if strings.Contains(p.stderr.String(), "muster-") { // an unknown key or a bad value is only a warning
				t.Error(p)
			}
		})
		t.Run(scope+" units' commands make a cluster", func(t *testing.T) {
			r, addr := newRig(t), freeLoopbackAddr()
			commands := r.installUnits(scope)
			r.write("muster/token", cluster.NewToken().Secret()+"\n")
			coordinator := r.with("FLAGS=--listen "+addr).start("sh", "-c", "exec "+commands["coordinator"]).await("is ready")
			node := r.with("FLAGS=--join "+addr).start("sh", "-c", "exec "+commands["node"]).await("is ready")
			r.muster("run", "--addr", addr, "--token-file", "muster/token", "true")
			for _, daemon := range []*process{node, coordinator} {
				daemon.signal(syscall.SIGTERM)
				daemon.expect(0) // or systemd would call the unit failed
			}
		})
	}
}
