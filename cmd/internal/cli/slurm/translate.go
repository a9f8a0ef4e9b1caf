package slurm

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/internal/units"
	"github.com/muster-gpu/muster/job"
)

// Setting is a key of a job, with a value that job.Spec.Set takes.
type Setting struct{ Key, Value string }

// Translation is what a script's #SBATCH lines mean in Muster's terms.
type Translation struct {
	Settings []Setting
	Omitted  []string // the options for which there is no setting, as in --partition
	Rounded  bool     // the tasks or GPUs do not divide among the nodes, so the settings ask for more

	// These are what the lines ask for, even where there is no setting for it.
	Nodes       int // at least
	Tasks       int // on each node
	GPUs, Array bool
}

// translator takes each option out of left as it uses it.
type translator struct {
	Translation
	left map[string]string
}

// Translate works out the settings. Slurm counts some things over the whole job, and Muster for each node, so those are rounded up.
func (s *Script) Translate() Translation {
	t := &translator{left: maps.Clone(s.options)}
	ranks, gpus := t.addShape()
	cpus := t.count("cpus-per-task")
	if perGPU := t.count("cpus-per-gpu"); cpus == 0 {
		cpus = divideUp(perGPU*gpus, ranks)
	}
	t.addCount("cpus_per_rank", cpus)
	t.add("mem", "memory", func(size string) string { return timesSize(size, 1) })
	t.add("mem-per-cpu", "memory", func(size string) string { return timesSize(size, ranks*max(cpus, 1)) })
	t.add("mem-per-gpu", "memory", func(size string) string { return timesSize(size, gpus) })
	t.add("time", "time", timeLimit)
	_, t.Array = t.left["array"]
	t.add("array", "array", indexes)
	t.add("job-name", "name", strings.TrimSpace)
	t.add("chdir", "chdir", strings.TrimSpace)
	t.add("no-requeue", "no_requeue", func(string) string { return "true" })
	for _, name := range slices.Sorted(maps.Keys(t.left)) {
		t.Omitted = append(t.Omitted, strings.Repeat("-", min(len(name), 2))+name)
	}
	return t.Translation
}

// addShape adds the numbers of nodes, and of ranks and GPUs on each.
func (t *translator) addShape() (ranks, gpus int) {
	least, most, isRange := strings.Cut(t.left["nodes"], "-")
	t.Nodes, _ = strconv.Atoi(least)
	tasks, ranks := t.count("ntasks"), t.count("ntasks-per-node")
	if t.Nodes > 0 {
		delete(t.left, "nodes")
	} else if ranks > 0 {
		t.Nodes = divideUp(tasks, ranks)
	}
	t.Nodes = max(t.Nodes, 1)
	if isRange && most != least {
		t.Settings = append(t.Settings, Setting{"nnodes", least + ":" + most})
	} else if t.Nodes > 1 {
		t.addCount("nnodes", t.Nodes)
	}
	if tasks > 0 {
		ranks = divideUp(tasks, t.Nodes)
	}
	allGPUs := t.count("gpus")
	t.Rounded = tasks%t.Nodes != 0 || allGPUs%t.Nodes != 0
	gpus = cmp.Or(t.count("gpus-per-node"), t.gpusIn("gres"), divideUp(allGPUs, t.Nodes))
	if perSocket := t.count("gpus-per-socket"); perSocket > 0 {
		gpus = cmp.Or(gpus, perSocket*max(t.count("sockets-per-node"), 1))
	}
	if perTask := cmp.Or(t.count("gpus-per-task"), t.gpusIn("tres-per-task")); perTask > 0 {
		ranks = cmp.Or(ranks, gpus/perTask, 1)
		gpus = ranks * perTask
	}
	if perGPU := t.count("ntasks-per-gpu"); perGPU > 0 {
		gpus = cmp.Or(gpus, divideUp(ranks, perGPU))
		ranks = gpus * perGPU
	}
	ranks, t.GPUs = max(ranks, 1), gpus > 0
	t.Tasks = ranks
	t.addCount("gpus_per_node", gpus)
	if ranks != max(gpus, 1) { // Slurm starts one task where Muster would start a rank for each GPU
		t.addCount("nproc_per_node", ranks)
	}
	return ranks, gpus
}

// count takes an option whose value is N or TYPE:N. It returns 0, and leaves the option, if there is no such number.
func (t *translator) count(option string) int {
	value := t.left[option]
	number, err := strconv.ParseUint(value[strings.LastIndex(value, ":")+1:], 10, 20)
	if err != nil {
		return 0
	}
	delete(t.left, option)
	return int(number)
}

// gpusIn counts the GPUs in an option's list, such as gpu:a100:4,scratch:1 or cpu=4,gres/gpu=2.
func (t *translator) gpusIn(option string) (gpus int) {
	onlyGPUs := true
	for item := range strings.SplitSeq(t.left[option], ",") {
		fields := strings.Split(strings.NewReplacer("gres/", "", "gres:", "", "=", ":").Replace(item), ":")
		number, err := strconv.ParseUint(fields[len(fields)-1], 10, 20)
		switch {
		case fields[0] == "shard" || fields[0] == "mps": // only Slurm's configuration says how large a part of a GPU that is
			gpus, onlyGPUs = max(gpus, 1), false
		case fields[0] != "gpu":
			onlyGPUs = false
		case err != nil:
			gpus++
		default:
			gpus += int(number)
		}
	}
	if onlyGPUs {
		delete(t.left, option)
	}
	return gpus
}

func (t *translator) addCount(key string, count int) {
	if count > 0 {
		t.Settings = append(t.Settings, Setting{key, strconv.Itoa(count)})
	}
}

// add takes an option if its value converts to one that the key accepts.
func (t *translator) add(option, key string, convert func(string) string) {
	if value, given := t.left[option]; given {
		if value = convert(value); value != "" && new(job.Spec).Set(key, value) == nil {
			t.Settings = append(t.Settings, Setting{key, value})
			delete(t.left, option)
		}
	}
}

func divideUp(a, b int) int { return (a + b - 1) / b }

// timesSize multiplies a size, which in Slurm is in MiB unless it has a unit.
func timesSize(text string, factor int) string {
	if strings.Trim(text, "0123456789") == "" {
		text += "M"
	}
	size, _ := units.ParseSize(text) // the setting refuses 0
	mebibytes := divideUp(int(size), 1<<20) * factor
	if mebibytes%1024 == 0 {
		return strconv.Itoa(mebibytes/1024) + "G"
	}
	return strconv.Itoa(mebibytes) + "M"
}

// timeLimit spells out the two forms that Muster refuses as unclear: minutes, and minutes:seconds.
func timeLimit(text string) string {
	switch {
	case strings.Contains(text, "-") || strings.Count(text, ":") > 1:
		return text
	case strings.Contains(text, ":"):
		return strings.Replace(text, ":", "m", 1) + "s"
	}
	return text + "m"
}

// indexes spells out the ranges of an array that have a step, as in 0-15:4.
func indexes(text string) string {
	list, limit, limited := strings.Cut(text, "%")
	var items []string
	for item := range strings.SplitSeq(list, ",") {
		span, stepText, _ := strings.Cut(item, ":")
		step, _ := strconv.Atoi(stepText)
		if step <= 1 {
			items = append(items, span)
			continue
		}
		from, to, _ := strings.Cut(span, "-")
		first, _ := strconv.Atoi(from)
		last, _ := strconv.Atoi(to)
		for index := first; index <= last && len(items) <= job.MaxElements; index += step {
			items = append(items, strconv.Itoa(index))
		}
	}
	if limited {
		return strings.Join(items, ",") + "%" + limit
	}
	return strings.Join(items, ",")
}
