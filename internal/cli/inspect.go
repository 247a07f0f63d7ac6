package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch"
)

func (a *app) inspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inspect [flags] NAME",
		Short: "Show the settings and limits in force in a sandbox",
		Long:  "Show a sandbox's settings, with its limits and mounts as the engine reports them.\nA stopped sandbox stays stopped.",
		Example: `  hutch inspect default
  hutch inspect --json web | jq .memory`,
		Args:              takes(0, 1),
		ValidArgsFunction: a.completeSandboxes,
		RunE: func(cmd *cobra.Command, args []string) error {
			names, err := a.names(cmd, args)
			if err != nil {
				return err
			}
			_, info, err := a.existing(cmd.Context(), names[0])
			if err != nil {
				return err
			} else if a.json {
				return printJSON(info)
			}
			info, err = a.rulesInForce(info)
			return cmp.Or(describe(info).print(), err)
		},
	}
	a.hiddenNameFlag(cmd)
	a.jsonFlag(cmd)
	return cmd
}

func describe(info hutch.Info) table {
	list := func(items []string) string { return cmp.Or(strings.Join(items, ", "), "none") }
	idle := "never"
	if info.IdleTimeout > 0 {
		idle = info.IdleTimeout.String()
	}
	t := table{
		{"name", info.Name},
		{"state", info.State},
		{"container", fmt.Sprintf("%.12s", info.Container)},
		{"image", info.Image},
		{"created", info.Created.Local().Format(time.DateTime)},
		{"network", string(info.Network)},
	}
	t = append(t, limitRows(info)...)
	t = append(t, table{
		{"idle_timeout", idle},
		{"runtime", cmp.Or(info.Runtime, "the engine's")},
		{"user", info.User},
		{"workdir", info.Workdir},
		{"host_user", strconv.FormatBool(info.HostUser)},
		{"snap_compat", strconv.FormatBool(info.SnapCompat)},
		{"env", list(info.Env)},
		{"files", cmp.Or(info.Files, "in memory")},
	}...)
	if info.Network == hutch.NetworkProxy {
		t.add("allow", list(info.Allow))
		t.add("deny", list(info.Deny))
		t.add("secrets", list(info.Secrets))
	}
	for _, m := range info.Mounts {
		text := m.Target + " from " + cmp.Or(m.Source, m.Type)
		if m.ReadOnly {
			text += ", read-only"
		}
		t.add("mount", text)
	}
	return t
}

func limitRows(info hutch.Info) table {
	limit := func(set bool, value string) string {
		if set {
			return value
		}
		return "unlimited"
	}
	return table{
		{"cpus", limit(info.CPUs > 0, strconv.FormatFloat(info.CPUs, 'f', -1, 64))},
		{"memory", limit(info.Memory > 0, formatSize(info.Memory))},
		{"disk", limit(info.Disk > 0, formatSize(info.Disk))},
		{"pids", limit(info.PIDs > 0, strconv.FormatInt(info.PIDs, 10))},
		{"shm_size", limit(info.ShmSize > 0, formatSize(info.ShmSize))},
	}
}
