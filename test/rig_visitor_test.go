package test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// visitor asks one HTTP server, with a bearer token or none.
type visitor struct {
	*rig
	origin, bearer string
}

// stranger returns a visitor of the coordinator that gossips at addr.
func (r *rig) stranger(addr string) visitor {
	gossip := netip.MustParseAddrPort(addr)
	return visitor{r, "http://" + netip.AddrPortFrom(gossip.Addr(), gossip.Port()+2).String(), ""}
}

func (v visitor) holding(bearer string) visitor {
	return visitor{v.rig, v.origin, strings.TrimSpace(bearer)}
}

// logIn does with a link what the page does.
func (r *rig) logIn(link string) visitor {
	r.t.Helper()
	origin, ticket, _ := strings.Cut(strings.TrimSpace(link), "/#ticket=")
	v := visitor{r, origin, ""}
	return v.holding(answer[struct{ Session string }](v, "POST", "session", `{"ticket": "`+ticket+`"}`).Session)
}

func (v visitor) ask(method, path, body string) (status int, text string) {
	v.t.Helper()
	request, err := http.NewRequestWithContext(v.t.Context(), method, v.origin+path, strings.NewReader(body))
	if err != nil {
		v.t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+v.bearer)
	response, err := (&http.Client{Timeout: waitTimeout, Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
	if err != nil {
		v.t.Fatal(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		v.t.Fatal(err)
	}
	return response.StatusCode, string(data)
}

func (v visitor) expect(status int, method, path, body string, words ...string) string {
	v.t.Helper()
	got, text := v.ask(method, path, body)
	if got != status || !containsAll(text, words) {
		v.t.Fatalf("%s %s: got %d %s, want %d with %q", method, path, got, text, status, words)
	}
	return text
}

func (v visitor) await(status int, path string, words ...string) (text string) {
	v.t.Helper()
	v.eventually(func() error {
		var got int
		if got, text = v.ask("GET", path, ""); got != status || !containsAll(text, words) {
			return fmt.Errorf("%s: got %d %s, want %d with %q", path, got, text, status, words)
		}
		return nil
	})
	return text
}

func containsAll(text string, words []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

func answer[T any](v visitor, method, route, body string) (value T) {
	v.t.Helper()
	if err := json.Unmarshal([]byte(v.expect(200, method, "/api/v1/"+route, body)), &value); err != nil {
		v.t.Fatal(err)
	}
	return value
}
