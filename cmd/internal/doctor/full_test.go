package doctor

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/job"
)

// hardware is a cluster whose GPUs are measured with noise.
type hardware struct {
	*rand.Rand
	nodes, each int
	// noise is the most times by which a sample may be too slow.
	noise float64
}

// closeness joins GPUs in pairs by NVLink.
func (h hardware) closeness(a, b int) int {
	if a%h.each/2 == b%h.each/2 {
		return inventory.NVLink
	}
	return 1
}

// measure gives each reading the samples of three runs. slowed says by how many times a part is slow.
func (h hardware) measure(slowed func(speed job.Speed, from, to int) float64) *GPUSurvey {
	survey, ranks := new(GPUSurvey), h.nodes*h.each
	for rank := range ranks {
		gpu := job.GPUFigures{Node: fmt.Sprint("n", rank/h.each), UUID: fmt.Sprint("GPU-", rank)}
		read := func(speed job.Speed, peer int, figure float64) {
			figure *= (1 - 0.08*h.Float64()) / slowed(speed, rank, peer) // Sound parts differ a little.
			reading := job.Reading{Speed: speed, Peer: peer}
			for range 3 * mostRuns {
				reading.Samples = append(reading.Samples, figure/(1+(h.noise-1)*max(0, 1.25*h.Float64()-0.25)))
			}
			gpu.Readings = append(gpu.Readings, reading)
		}
		read(job.SpeedArithmetic, rank, 50_000)
		read(job.SpeedUpload, rank, 55)
		for peer := range ranks {
			switch {
			case peer == rank:
			case peer/h.each == rank/h.each:
				read(job.SpeedPeer, peer, 20*float64(h.closeness(rank, peer)))
			case peer == (rank+h.each)%ranks || rank == (peer+h.each)%ranks:
				read(job.SpeedRail, peer, 48)
			}
		}
		survey.GPUs = append(survey.GPUs, gpu)
	}
	survey.compare(h.closeness)
	return survey
}

func eachHardware(t *testing.T, noise float64, check func(h hardware) (survey *GPUSurvey, want []string)) {
	t.Helper()
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		h := hardware{random, 3 + random.IntN(6), 2 * (1 + random.IntN(4)), noise}
		survey, want := check(h)
		var got []string
		for _, slow := range survey.Slow {
			got = append(got, fmt.Sprint(slow.Speed, " ", slow.Rank, " ", slow.Peer))
		}
		if !slices.Equal(got, want) {
			t.Errorf("seed %d, %d nodes of %d: got %q, want %q", seed, h.nodes, h.each, got, want)
		}
	}
}

func TestNoiseAloneNamesNoGPU(t *testing.T) {
	for _, noise := range []float64{1, 1.3} {
		eachHardware(t, noise, func(h hardware) (*GPUSurvey, []string) {
			return h.measure(func(job.Speed, int, int) float64 { return 1 }), nil
		})
	}
}

func TestOnlyTheSlowGPUIsNamed(t *testing.T) {
	for slow, times := range map[job.Speed]float64{job.SpeedArithmetic: 1.4, job.SpeedUpload: 2, job.SpeedRail: 2} {
		eachHardware(t, 1.1, func(h hardware) (*GPUSurvey, []string) {
			culprit := h.IntN(h.nodes * h.each)
			return h.measure(func(speed job.Speed, from, to int) float64 {
				if speed == slow && (from == culprit || to == culprit) {
					return times
				}
				return 1
			}), []string{fmt.Sprint(slow, " ", culprit, " ", culprit)}
		})
	}
}

func TestAnNVLinkAtHalfItsSpeedIsNamedOnce(t *testing.T) {
	eachHardware(t, 1.1, func(h hardware) (*GPUSurvey, []string) {
		first := 2 * h.IntN(h.nodes*h.each/2)
		return h.measure(func(speed job.Speed, from, to int) float64 {
			if speed == job.SpeedPeer && min(from, to) == first && max(from, to) == first+1 {
				return 2
			}
			return 1
		}), []string{fmt.Sprint("peer ", first, " ", first+1)}
	})
}

func TestAMeshOfSingleAndDoubleNVLinksIsSound(t *testing.T) {
	var figures []figure
	for from := range 4 {
		for to, speed := range map[int]float64{from ^ 1: 48, from ^ 2: 24, from ^ 3: 24} {
			figures = append(figures, figure{from, to, speed, speed})
		}
	}
	if slow := findSlow(job.SpeedPeer, figures); len(slow) > 0 {
		t.Errorf("got %+v", slow)
	}
}

func TestALaterRunClearsAGPUThatWasDisturbed(t *testing.T) {
	gpu := func(uuid string, rank int, sample float64) job.GPUFigures {
		return job.GPUFigures{Node: "a", UUID: uuid, Readings: []job.Reading{{Speed: job.SpeedMemory, Peer: rank, Samples: []float64{sample}}}}
	}
	survey := &GPUSurvey{GPUs: []job.GPUFigures{gpu("x", 0, 100), gpu("y", 1, 10), gpu("z", 2, 100)}}
	if survey.compare(nil); len(survey.Slow) != 1 {
		t.Fatalf("got %+v", survey.Slow)
	}
	survey.add([]job.GPUFigures{gpu("y", 0, 100), gpu("x", 1, 10), gpu("new", 2, 1)})
	if survey.compare(nil); len(survey.Slow) != 0 {
		t.Errorf("got %+v", survey.Slow)
	}
}

func TestALinkMustBeSlowInEachRun(t *testing.T) {
	slow := func(node, peer string) job.Slow { return job.Slow{Node: node, Peer: peer, Measure: job.Bandwidth} }
	late := job.Slow{Node: "a", Peer: "b", Measure: job.Latency}
	got := confirmed([]job.Slow{slow("a", "b"), slow("c", "")}, []job.Slow{slow("a", "b"), slow("b", "a"), late, slow("d", "c"), slow("e", "")})
	if want := []job.Slow{slow("a", "b"), slow("d", "c")}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAPartThatOthersUseIsNotBlamed(t *testing.T) {
	used := inUse{"a": true, "b": false}
	expect(t, []job.Finding{used.judge("slow", "mend it", "b", "a"), used.judge("slow", "mend it", "b", "")}, "skip test again when it is idle", "warn mend it")
}

func TestAWrongValueIsTracedToItsGPU(t *testing.T) {
	status := &job.Status{
		ID: "7", Ranks: []job.Rank{{Node: "a", Device: "cuda:0"}, {Node: "b", Device: "cuda:0"}, {Node: "b", Device: "cuda:1"}},
		Grants: []job.Grant{{Node: "a", GPUs: []job.GPUGrant{{UUID: "GPU-a"}}}, {Node: "b", GPUs: []job.GPUGrant{{UUID: "GPU-b0"}, {UUID: "GPU-b1"}}}},
	}
	const firstOfLastRank = 33_335 + 33_334
	cells, sums, total := serialCells(), make([]uint32, 3), uint32(0)
	for row, cell := range cells {
		sums[max(row-1, 0)/33_334] += cell
		total += cell
	}
	if fault := judgeCells(status, cells, sums, total); fault != nil {
		t.Fatalf("got %+v", fault)
	}
	alone := &job.Status{Ranks: status.Ranks[:1], Grants: status.Grants[:1]}
	expect(t, []job.Finding{*judgeCells(status, cells, sums, total+1), *judgeCells(alone, cells, []uint32{total}, total+1)},
		"fail a wrong total; test fewer nodes", "fail a wrong total on node a; stop using that node")
	sums[1]++
	wrongSum := *judgeCells(status, cells, sums, total+1)
	for row := firstOfLastRank - 1; row <= firstOfLastRank+1; row++ {
		cells[row] ^= 1
	}
	expect(t, []job.Finding{wrongSum, *judgeCells(status, cells, sums, total)},
		"fail a wrong sum of them on GPU-b0 of node b; stop using", "fail 3 wrong values on 3 ranks, most of them on GPU-b1 of node b")
}

func TestNCCLShouldUseTheBestThatANodeHas(t *testing.T) {
	const nv = inventory.NVLink
	meshed, bridged, plain := [][]int{{0, nv, nv}, {nv, 0, nv}, {nv, nv, 0}}, [][]int{{0, nv, 1}, {nv, 0, 1}, {1, 1, 0}}, [][]int{nil, nil, nil}
	for _, c := range []struct {
		links                    [][]int
		fabric, transports, want string
	}{
		{meshed, fabricActive, "P2P/CUMEM NET/IB", "ok NCCL uses NET/IB, P2P/CUMEM"},
		{meshed, "none", "P2P/CUMEM NET/Socket", "ok NET/Socket"},
		{meshed, fabricActive, "P2P/CUMEM NET/Socket", "warn sockets although InfiniBand is active: NET/Socket, P2P/CUMEM; install libibverbs.so.1"},
		{meshed, "none", "P2P/CUMEM SHM/direct", "warn through the host although NVLink"},
		{bridged, "none", "P2P/CUMEM SHM/direct", "ok SHM/direct"},
		{bridged, "none", "SHM/direct", "warn NCCL_P2P_DISABLE"},
		{plain, "none", "SHM/direct", "ok SHM/direct"},
		{meshed, fabricActive, "", "skip NCCL_DEBUG"},
	} {
		node := &job.Node{Name: "a"}
		var gpus []job.GPUFigures
		for i, links := range c.links {
			node.Devices = append(node.Devices, job.Device{UUID: fmt.Sprint("GPU-", i), Links: links})
			gpus = append(gpus, job.GPUFigures{UUID: fmt.Sprint("GPU-", i), Transports: strings.Fields(c.transports)})
		}
		expect(t, []job.Finding{judgeTransports(node, gpus, []job.Finding{{Node: "a", Check: checkInfiniBand, Value: c.fabric}})}, c.want)
	}
}

func TestWhatWentUntestedIsNoPass(t *testing.T) {
	report := NewReport("cluster", attribute("a", checkInfiniBand, skip("no ports")))
	report.Full = new(Measurements)
	if !report.Flawless() || report.Summary() != "No fault was found." {
		t.Errorf("got %s", report.Summary())
	}
	report.Add(attribute("a", checkCollectives, skip("busy")))
	if report.Flawless() || !report.OK || !strings.HasSuffix(report.Summary(), "incomplete: 1 check could not be made.") {
		t.Errorf("got %s", report.Summary())
	}
}

func TestANodeThatHasLeftIsUntestedIfItWasWanted(t *testing.T) {
	left := attribute("b", checkNode, judgeNode(&job.Node{State: job.NodeLeft}, new(job.Checkup))...)
	for report, flawless := range map[*Report]bool{{}: true, {Named: true}: false, {Full: new(Measurements)}: false} {
		if report.Add(left); report.Flawless() != flawless {
			t.Errorf("got %+v: %s", report, report.Summary())
		}
	}
}

func TestAGPUThatFailsDuringTheTestIsAFault(t *testing.T) {
	listed := func(gpus ...job.Device) []job.Node { return []job.Node{{Name: "a", Devices: gpus}} }
	found := judgeChanges(
		listed(job.Device{UUID: "sound", Faults: 1}, job.Device{UUID: "known", Unhealthy: "lost"}, job.Device{UUID: "out"}, job.Device{UUID: "back"}),
		listed(job.Device{UUID: "sound", Faults: 1}, job.Device{UUID: "known", Unhealthy: "lost"}, job.Device{UUID: "out", Unhealthy: "lost"}, job.Device{UUID: "back", Faults: 1}))
	if len(found) != 2 || !strings.HasPrefix(found[0].Detail, "out takes no jobs") || !strings.HasPrefix(found[1].Detail, "back went out") || found[1].Level != job.LevelFail {
		t.Errorf("got %+v", found)
	}
}

func TestThePageKeepsTextAsTextAndHoldsNoToken(t *testing.T) {
	const hostile = `"'><script>alert(1)</script>`
	own, _ := cluster.ParseToken("a pass phrase that somebody chose for the cluster")
	tokens := []string{own.Secret(), cluster.NewToken().Secret(), own.NewPersonal().Secret(), cluster.NewToken().Secret()[:40]}
	report := NewReport("cluster", attribute(hostile, hostile, warn(hostile+strings.Join(tokens, " "), hostile+tokens[0])))
	report.Nodes = []job.Node{{Name: hostile, Version: hostile, NCCL: hostile, Labels: job.Labels{"key": "hunter2"}, Devices: []job.Device{{Kind: job.GPU, Name: hostile, UUID: hostile}}}}
	links := &job.Links{Latency: [][]float64{{0, 1}, {1, 0}}, Bandwidth: [][]float64{{0, 1}, {1, 0}}}
	measured := []Measurement{{job.GPU, &job.BenchReport{Path: hostile, Nodes: []string{hostile, "b"}, Links: links}}}
	gpu := job.GPUFigures{Node: hostile, UUID: hostile, Model: hostile, Readings: []job.Reading{{Speed: job.SpeedMemory, Samples: []float64{1234}}}}
	report.Full = &Measurements{Collectives: measured, Links: measured, GPUs: []GPUSurvey{{GPUs: []job.GPUFigures{gpu}}}}
	var page strings.Builder
	if err := report.WritePage(&page, time.Now(), own); err != nil || !strings.Contains(page.String(), `style="--part: 100%">1230<`) {
		t.Fatalf("%v: %s", err, &page)
	}
	for _, text := range append(tokens, "<script", `"'>`, "hunter2", "ZgotmplZ") {
		if strings.Contains(page.String(), text) {
			t.Errorf("%q is in %s", text, &page)
		}
	}
}
