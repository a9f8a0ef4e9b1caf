package wire

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// ValidName reports whether a node's name is safe in a subject, a path and a terminal.
func ValidName(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	return name != "" && len(name) <= 64 && strings.Trim(name, allowed) == "" &&
		name[0] != '.' && name[0] != '-' && !strings.HasSuffix(name, ".") && !strings.Contains(name, "..")
}

// ValidJobID reports whether id has the form of a job's id, and so is safe in a subject.
func ValidJobID(id string) bool { return ValidName(id) && strings.Trim(id, "0123456789.") == "" }

// ValidUser reports whether a login name is safe in a terminal.
func ValidUser(user string) bool {
	return user != "" && len(user) <= 256 && utf8.ValidString(user) && !strings.ContainsFunc(user, unicode.IsControl)
}

// Clip shortens text to about limit bytes, and marks the cut.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}

// Headline returns the start of a message that may be long, such as a compiler's.
func Headline(message string) string {
	line, _, _ := strings.Cut(message, "\n")
	return Clip(line, 200)
}

// TextSize returns about how many bytes the lists take in a message.
func TextSize(lists ...[]string) (size int) {
	for _, list := range lists {
		for _, text := range list {
			size += len(text) + 5
		}
	}
	return size
}
