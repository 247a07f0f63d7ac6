package kube

import (
	"maps"

	"github.com/hutch-sandbox/hutch/internal/guest/wire"
)

// seedRoot is where the seed container sees the mounts that will cover the image's directories.
const seedRoot = "/.hutch-seed"

// seedScript gives each directory under seedRoot the files that it lacks of the image's
// directory at the same path. The guest's own directory remembers the image, so what the
// user deletes does not come back. cp -n would do, but busybox's does not enter a
// directory that exists.
const seedScript = `add() {
	for from in "$1"/* "$1"/.[!.]* "$1"/..?*; do
		to=` + seedRoot + `$from
		if [ ! -e "$from" ] && [ ! -L "$from" ]; then
			continue
		elif [ ! -e "$to" ] && [ ! -L "$to" ]; then
			rm -rf "$draft" && cp -a "$from" "$draft" && mv "$draft" "$to" || exit
		elif [ -d "$from" ] && [ ! -L "$from" ] && [ -d "$to" ] && [ ! -L "$to" ]; then
			add "$from"
		fi
	done
}
mark=` + seedRoot + wire.VarDir + `/seeded
[ "$(cat $mark 2>/dev/null)" != "$0" ] || exit 0
for dir; do
	draft=` + seedRoot + `$dir/.hutch-draft
	add "$dir"
done
printf %s "$0" >$mark`

// seeder is the container that runs seedScript, given the sandbox container's mounts.
func (s shape) seeder(mounts []object) object {
	c := s.container(seedContainer, seedScript, []string{"DAC_OVERRIDE", "CHOWN", "FOWNER"})
	c["terminationMessagePolicy"] = "FallbackToLogsOnError"
	maps.Copy(c["securityContext"].(object), object{"runAsUser": 0, "runAsGroup": 0})
	command := append(c["command"].([]string), s.Image)
	var own []object
	for _, m := range mounts {
		target := m["mountPath"].(string)
		if m["subPath"] == "" {
			continue // only the directories of the sandbox's own claim have one
		} else if target != wire.VarDir {
			command = append(command, target)
		}
		own = append(own, object{"name": m["name"], "mountPath": seedRoot + target, "subPath": m["subPath"]})
	}
	c["command"], c["volumeMounts"] = command, own
	return c
}
