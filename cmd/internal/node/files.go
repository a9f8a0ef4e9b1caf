package node

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/tree"
	"github.com/muster-gpu/muster/internal/wire"
)

// maxOutput bounds what one rank may leave in its MUSTER_OUTPUT_DIR.
const maxOutput = 4 << 30

// dir holds the attempt's files, and is removed with it.
func (a *attempt) dir() string { return filepath.Join(a.node.scratch(), a.id.String()) }

func (a *attempt) scratchFile(name string) string { return filepath.Join(a.dir(), name) }

// workDir is where the ranks run.
func (a *attempt) workDir() string {
	if a.assignment.Work.Upload != "" {
		return a.scratchFile("upload")
	}
	return cmp.Or(a.spec().Chdir, a.dir())
}

func (a *attempt) outputDir(rank int) string { return a.scratchFile("rank-" + strconv.Itoa(rank)) }

// prepareFiles makes the directories of a command's ranks.
func (a *attempt) prepareFiles() error {
	if upload := a.assignment.Work.Upload; upload != "" {
		if err := tree.Unpack(a.goals[wire.Stop], a.node.blobs, upload, a.workDir()); err != nil {
			return fmt.Errorf("copy the uploaded directory: %w", err)
		}
	}
	if info, err := os.Stat(a.workDir()); err != nil || !info.IsDir() {
		return fmt.Errorf("the node has no directory %s to run in; send it with --upload, or pick another with --chdir", a.workDir())
	}
	for number := a.member.FirstRank; a.member.Holds(number); number++ {
		if err := os.Mkdir(a.outputDir(number), 0o700); err != nil {
			return err
		}
	}
	return nil
}

// storeOutputs sends what the ranks left in their output directories. What cannot be sent stays on the node.
func (a *attempt) storeOutputs() {
	for number := a.member.FirstRank; a.member.Holds(number); number++ {
		err := a.storeOutput(number)
		if err == nil {
			continue
		}
		message := "cannot store MUSTER_OUTPUT_DIR: " + err.Error()
		kept := a.node.dir.Join(fmt.Sprintf("unsent-job-%s-rank-%d", a.id, number))
		if os.Rename(a.outputDir(number), kept) == nil {
			message += "; the files are kept on the node, in " + kept
		}
		a.node.config.Log.Warn(message, "job", a.id.Job)
		a.advise(message)
		a.fault(number, message)
	}
}

func (a *attempt) storeOutput(number int) error {
	listing, err := tree.Scan(a.outputDir(number), tree.Options{Limit: maxOutput})
	if os.IsNotExist(err) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, skipped := range listing.Skipped {
		a.advise(fmt.Sprintf("left out of rank %d's output: %v", number, skipped))
	}
	if listing.Empty() {
		return nil
	}
	result, err := listing.Pack(a.wanted, a.node.store, nil)
	a.addResult(number, result)
	return err
}

// addResult completes the exit of a rank that has ended.
func (a *attempt) addResult(number int, result blob.Digest) {
	a.update(func(r *wire.AttemptReport) {
		rank := rankReport(r, number)
		exit := *rank.Exit // a report on its way may share the old one
		exit.Result, rank.Exit = result, &exit
	})
}

// removeAll also removes folders that a rank has made read-only, as Go's module cache does.
func removeAll(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error { // RemoveAll says what is left
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}
