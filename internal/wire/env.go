package wire

import (
	"slices"
	"strings"
)

// TokenVariable holds the cluster's token. No rank ever has it.
const TokenVariable = "MUSTER_TOKEN"

// LoginVariables describe a host and its account. A rank has its node's, not its submitter's.
var LoginVariables = []string{"HOME", "USER", "LOGNAME", "SHELL", "HOSTNAME", "TMPDIR", "XDG_RUNTIME_DIR"}

var (
	localVariables = []string{
		// Ranks and devices.
		"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE", "NODE_RANK",
		"ROLE_NAME", "ROLE_RANK", "ROLE_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT",
		"CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "NCCL_HOSTID",
		// The submitter's session.
		"HOST", "PWD", "OLDPWD", "SHLVL", "_", "MAIL", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY",
		"DBUS_SESSION_BUS_ADDRESS", "TMUX", "TMUX_PANE", "STY",
	}
	localPrefixes = []string{"TORCHELASTIC_", "SLURM_", "SSH_", "XDG_SESSION_"}
)

// Inheritable reports whether ranks take a variable from their submitter unasked.
func Inheritable(name string) bool {
	if strings.HasPrefix(name, "MUSTER_") {
		return strings.HasPrefix(name, "MUSTER_LIB")
	}
	return !slices.Contains(LoginVariables, name) && !slices.Contains(localVariables, name) &&
		!slices.ContainsFunc(localPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
