package main

import (
	"strings"
	"testing"
)

func TestAJobFilesCommandRunsInItsFolder(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	r.mkdir("project")
	r.mkdir("other")
	for name, text := range map[string]string{
		"project/job.yaml": "command: [cat, place]", "project/place": "project", "other/place": "other", "place": "here",
	} {
		r.write(name, text)
	}
	for rest, want := range map[string]string{"": "project", "--chdir other": "other", "--upload other": "other", "-- cat place": "here"} {
		if got := strings.TrimSpace(r.muster(strings.Fields("run -f project/job.yaml " + rest)...)); got != want {
			t.Errorf("%q: it ran in %s, want %s", rest, got, want)
		}
	}
}
