package job

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"strings"
)

// schemaWithoutSettings lacks the keys that are also flags, which describe themselves.
//
//go:embed schema.json
var schemaWithoutSettings string

// valueForms names the definition that a setting's value must match: by its key, or else by its placeholder.
var valueForms = map[string]string{
	"": "switch", "N": "positive", "SIZE": "size", "DURATION": "duration", "JOB[,...]": "names", "NODE[,...]": "names",

	"nnodes": "nodes", "nproc_per_node": "ranks", "gpus_per_node": "count", "max_restarts": "count", "priority": "integer",
	"device": "device", "time": "limit", "array": "range", "on": "labels",
	"chdir": "directory", "env": "variables", "env_file": "scalars", "export": "export",
}

// Schema returns the JSON Schema of job files, for editors and for programs that write them. It has each
// key and choice in its proper spelling, where [Load] also forgives other cases and dashes.
func Schema() json.RawMessage {
	const start = `"properties": {` // the first is the file's own
	properties := start
	for _, setting := range Settings() {
		form := cmp.Or(valueForms[setting.Key], valueForms[setting.Value], "scalar")
		properties += fmt.Sprintf(`%q: {"description": %q, "allOf": [{"$ref": "#/definitions/%s"}]},`, setting.Key, setting.Usage, form)
	}
	return json.RawMessage(strings.Replace(schemaWithoutSettings, start, properties, 1))
}
