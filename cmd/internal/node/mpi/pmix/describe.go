package pmix

import (
	"os"
	"slices"
	"strconv"
	"strings"
)

// The types of values, by their numbers in the PMIx standard's ABI.
const (
	typeBool   = 1
	typeString = 3
	typeUint16 = 13
	typeUint32 = 14
	typeArray  = 39
	typeRank   = 40
)

// attribute is a key of the PMIx standard, with one of a text, a number or more attributes.
type attribute struct {
	key    string
	kind   uint16
	text   string
	number int
	nested []attribute
}

func text(key, value string) attribute { return attribute{key: key, kind: typeString, text: value} }

func number(key string, kind uint16, value int) attribute {
	return attribute{key: key, kind: kind, number: value}
}

// configure sets what libpmix reads from its variables.
func configure() {
	for name, value := range map[string]string{
		// The ranks were told of these two before it was known which library would serve them.
		"PMIX_MCA_psec": "native", "PMIX_MCA_gds": "hash",
		// Most of its start would go into examining the host's hardware, of which it tells the ranks nothing.
		"HWLOC_SYNTHETIC": "pu:1", "HWLOC_PLUGINS_PATH": "",
	} {
		_ = os.Setenv(name, value) // the names are valid
	}
}

// Hostnames returns a name for each node. libpmix cuts a name at its first dot, and they must differ even so.
//
// This node has its host's name, which only its own ranks see. An mpirun that one of them starts inherits that name, and
// under another its ranks would not know that they share a host.
func (j *Job) Hostnames() []string {
	names := make([]string, len(j.Nodes))
	host, _ := os.Hostname() // it cannot fail on Linux
	names[j.Index], _, _ = strings.Cut(host, ".")
	for index, node := range j.Nodes {
		if index == j.Index {
			continue
		}
		name, _, _ := strings.Cut(node.Name, ".")
		for slices.Contains(names, name) {
			name += "-" + strconv.Itoa(index)
		}
		names[index] = name
	}
	return names
}

// serverAttributes are for PMIx_server_init.
func (j *Job) serverAttributes(dir string) []attribute {
	return []attribute{
		text("pmix.srv.nspace", ServerName), number("pmix.srv.rank", typeRank, j.Index), text("pmix.hname", j.Hostnames()[j.Index]),
		text("pmix.srvr.tmpdir", dir), text("pmix.sys.tmpdir", dir),
	}
}

// jobAttributes are what Open MPI asks about its job. Ranks keep their files in dir, or where they like if it is empty.
func (j *Job) jobAttributes(dir string) []attribute {
	var ranksByNode []string
	var processes []attribute
	hostnames := j.Hostnames()
	for index, node := range j.Nodes {
		var ranks []string
		for local := range node.Ranks {
			rank := node.FirstRank + local
			ranks = append(ranks, strconv.Itoa(rank))
			processes = append(processes, attribute{key: "pmix.pdata", kind: typeArray, nested: []attribute{
				number("pmix.rank", typeRank, rank), // must come first
				number("pmix.grank", typeRank, rank), number("pmix.apprank", typeRank, rank), number("pmix.appnum", typeUint32, 0),
				number("pmix.lrank", typeUint16, local), number("pmix.nrank", typeUint16, local),
				number("pmix.nodeid", typeUint32, index), text("pmix.hname", hostnames[index]),
			}})
		}
		ranksByNode = append(ranksByNode, strings.Join(ranks, ","))
	}
	size, here := len(processes), j.Nodes[j.Index]
	all := []attribute{
		text("pmix.jobid", j.Name), number("pmix.job.napps", typeUint32, 1),
		number("pmix.job.size", typeUint32, size), number("pmix.univ.size", typeUint32, size), number("pmix.max.size", typeUint32, size),
		number("pmix.num.nodes", typeUint32, len(j.Nodes)),
		text("pmix.nmap", strings.Join(hostnames, ",")), text("pmix.pmap", strings.Join(ranksByNode, ";")),
		number("pmix.local.size", typeUint32, here.Ranks), text("pmix.lpeers", ranksByNode[j.Index]), number("pmix.lldr", typeRank, here.FirstRank),
	}
	if dir != "" {
		// The node removes the folder, so no rank need remove it under the others.
		all = append(all, text("pmix.tmpdir", dir), text("pmix.nsdir", dir+"/job"), number("pmix.tdir.rmclean", typeBool, 1))
	}
	return append(all, processes...)
}
