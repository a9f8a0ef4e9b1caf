package doctor

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/job"
)

//go:embed kerneljob
var kernelFiles embed.FS

const (
	// kernelRows is a prime, so that no number of ranks divides it evenly.
	kernelRows   = 100_003
	kernelPasses = 8
)

// testKernel runs one kernel job on a single rank and then on all, and compares each result with one that is computed here.
func (g *gang) testKernel(ctx context.Context) {
	names := g.thatCompile(checkKernel)
	if len(names) == 0 {
		return
	}
	g.Say("%s: a kernel job, on one rank and on all", g.label)
	dir, err := os.MkdirTemp("", "muster-doctor-")
	var kernel *job.Kernel
	if err == nil {
		defer os.RemoveAll(dir)
		kernel, err = writeKernelJob(dir)
	}
	if err != nil {
		g.note("", checkKernel, skip("cannot write the job's files, so see to TMPDIR: "+err.Error()))
		return
	}
	one, all := g.spec(checkKernel, names, 1), g.spec(checkKernel, names, 2)
	one.Kernel, all.Kernel, one.Nodes, one.ProcsPerNode = kernel, kernel, 1, 1
	ranks := 0
	for _, spec := range []*job.Spec{one, all} {
		ended := g.runOnFree(ctx, checkKernel, spec, 1)
		if ended.trouble == nil {
			ended.trouble = g.checkCells(ctx, ended.status, dir)
		}
		g.forget(ctx, ended)
		if ended.trouble != nil {
			g.note("", checkKernel, *ended.trouble)
			return
		}
		ranks = len(ended.status.Ranks)
	}
	detail := "the result is exact on 1 rank"
	if ranks > 1 {
		detail += " and on " + plural(ranks, "rank")
	}
	g.note("", checkKernel, ok(detail))
}

func writeKernelJob(dir string) (*job.Kernel, error) {
	if err := os.CopyFS(dir, kernelFiles); err != nil {
		return nil, err
	}
	spec, err := job.Load(filepath.Join(dir, "kerneljob", "job.yaml"))
	if err != nil {
		return nil, err
	}
	return spec.Kernel, errors.Join(spec.Kernel.SetParam("rows", strconv.Itoa(kernelRows)), spec.Kernel.SetParam("passes", strconv.Itoa(kernelPasses)))
}

// checkCells fetches a job's outputs, and returns nil if they are right.
func (g *gang) checkCells(ctx context.Context, status *job.Status, dir string) *job.Finding {
	_, err := g.Client.Fetch(ctx, status.ID, dir)
	var cells, sums, total []uint32
	if err == nil {
		cells, err = readColumn(filepath.Join(dir, "cells.csv"), kernelRows)
	}
	if err == nil {
		sums, err = readColumn(filepath.Join(dir, "sums.csv"), len(status.Ranks))
	}
	if err == nil {
		total, err = readColumn(filepath.Join(dir, "total.csv"), 1)
	}
	if err != nil {
		return new(fail(fmt.Sprintf("cannot read the outputs of job %s: %v", status.ID, err), adviceForCoordinator))
	}
	return judgeCells(status, cells, sums, total[0])
}

func readColumn(path string, rows int) (column []uint32, _ error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for cell := range strings.FieldsSeq(string(text)) {
		value, err := strconv.ParseUint(cell, 10, 32)
		if err != nil {
			return nil, err
		}
		column = append(column, uint32(value))
	}
	if len(column) != rows {
		return nil, fmt.Errorf("%s has %d rows, and not %d", filepath.Base(path), len(column), rows)
	}
	return column, nil
}

// serialCells computes what kerneljob/mix.cu does.
func serialCells() []uint32 {
	cells, next := make([]uint32, kernelRows+2), make([]uint32, kernelRows+2) // with a 0 beyond each end
	for row := range uint32(kernelRows) {
		cells[row+1] = row
	}
	for range kernelPasses {
		for at := 1; at <= kernelRows; at++ {
			mixed := (cells[at-1]*3 + cells[at]*5 + cells[at+1]*7 + 1) * 2654435761
			next[at] = mixed ^ mixed>>15
		}
		cells, next = next, cells
	}
	return cells[1 : kernelRows+1]
}

// judgeCells returns nil for the right result. A wrong cell spoils its neighbours in each pass, so it blames the rank with the most.
// sums has each rank's part of the total.
func judgeCells(status *job.Status, cells, sums []uint32, total uint32) *job.Finding {
	const advice = "stop using that node until the cause is known; look for Xids and memory errors in dmesg, and attach this report to a bug report"
	want, ranks := serialCells(), len(status.Ranks)
	wrongOn, wrong, row := make([]int, ranks), 0, 0
	var wrongSums []string
	for rank := range ranks {
		var sum uint32
		for range (kernelRows + ranks - 1 - rank) / ranks { // Lower ranks take the extra rows.
			if cells[row] != want[row] {
				wrongOn[rank]++
				wrong++
			}
			sum += want[row]
			row++
		}
		if place := placeOf(status, status.Ranks[rank]); sums[rank] != sum && !slices.Contains(wrongSums, place) {
			wrongSums = append(wrongSums, place)
		}
		total -= sum
	}
	switch {
	case wrong > 0:
		worst := status.Ranks[slices.Index(wrongOn, slices.Max(wrongOn))]
		return new(fail(fmt.Sprintf("job %s computed %s on %s, most of them on %s", status.ID, plural(wrong, "wrong value"), plural(ranks, "rank"), placeOf(status, worst)), advice))
	case len(wrongSums) > 0:
		return new(fail(fmt.Sprintf("job %s computed the right values on %s, and a wrong sum of them on %s", status.ID, plural(ranks, "rank"), listSome(wrongSums)), advice))
	case total != 0:
		detail := fmt.Sprintf("job %s computed the right sums on %s, and their allreduce gave a wrong total", status.ID, plural(ranks, "rank"))
		if len(status.Grants) > 1 {
			return new(fail(detail, "test fewer nodes at a time to find the one at fault, and attach this report to a bug report"))
		}
		return new(fail(detail+" on node "+status.Ranks[0].Node, advice))
	}
	return nil
}

// placeOf names a rank's GPU, if it has one, and its node.
func placeOf(status *job.Status, rank job.Rank) string {
	for _, grant := range status.Grants {
		for local, gpu := range grant.GPUs {
			if grant.Node == rank.Node && grant.DeviceOf(local) == rank.Device {
				return gpu.UUID + " of node " + rank.Node
			}
		}
	}
	return "node " + rank.Node
}
