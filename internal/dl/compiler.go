package dl

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// FindCXX returns the C++ compiler's path, then any arguments that $CXX gives it.
func FindCXX() ([]string, error) {
	if words := strings.Fields(os.Getenv("CXX")); len(words) > 0 {
		path, err := exec.LookPath(words[0])
		if err == nil {
			words[0], err = filepath.Abs(path)
		}
		if err != nil {
			return nil, fmt.Errorf("CXX names no compiler: %w", err)
		}
		return words, nil
	}
	for _, name := range []string{"c++", "g++", "clang++"} {
		if path, err := exec.LookPath(name); err == nil {
			return []string{path}, nil
		}
	}
	return nil, errors.New("no C++ compiler: none of c++, g++ and clang++ is on PATH; install one or set CXX")
}
