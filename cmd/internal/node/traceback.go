package node

import (
	"encoding/json"
	"io"
	"os"
	"strconv"
	"strings"
)

// errorFile is where PyTorch's @record decorator leaves a rank's exception.
func (a *attempt) errorFile(rank int) string {
	return a.scratchFile("error-" + strconv.Itoa(rank) + ".json")
}

// withTraceback adds what a failed rank left in its error file to the message.
func withTraceback(message, path string) string {
	file, err := os.Open(path)
	if err != nil {
		return message
	}
	defer file.Close()
	var recorded struct {
		Message struct {
			Message   string `json:"message"`
			ExtraInfo struct {
				Traceback string `json:"py_callstack"`
			} `json:"extraInfo"`
		} `json:"message"`
	}
	if json.NewDecoder(io.LimitReader(file, 1<<20)).Decode(&recorded) != nil || recorded.Message.Message == "" {
		return message
	}
	return strings.TrimSpace(message + ": " + recorded.Message.Message + "\n" + recorded.Message.ExtraInfo.Traceback)
}
