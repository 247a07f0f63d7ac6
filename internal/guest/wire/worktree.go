package wire

// The exchanges here move a project's files. Each acts on the directory at the
// Request's Path, follows no link under it, and is varied by its WorkTree. The host
// sends Data and End, and the guest then sends Data and End. The data are records of
// files, as package worktree writes them.
const (
	// OpTreeList sends the files and links that are not ignored, with their hashes.
	OpTreeList Op = "tree.list"
	// OpTreeDescribe takes paths, and sends those that are files or links, with their hashes.
	OpTreeDescribe Op = "tree.describe"
	// OpTreeRead takes paths, and sends those that are files or links, with their content.
	OpTreeRead Op = "tree.read"
	// OpTreeWrite takes files with their content, and writes or deletes each.
	OpTreeWrite Op = "tree.write"
	// OpTreeSample sends one thing that is not a directory, if there is any.
	OpTreeSample Op = "tree.sample"
	// OpTreeClear deletes all that is in the directory.
	OpTreeClear Op = "tree.clear"
	// OpTreeMounts sends the mount points that are under the directory now, as paths alone.
	OpTreeMounts Op = "tree.mounts"
	// OpTreeGive sends nothing, and ends once the host's user has all that root has made in the [HostDir].
	OpTreeGive Op = "tree.give"
)

// WorkTree is the part of a Request that only these exchanges use. The Request's Skip
// applies to OpTreeList, OpTreeSample and OpTreeClear.
type WorkTree struct {
	SHA256 bool `json:"sha256,omitzero"` // hashes are not SHA-1
	// Ignore is patterns that come before those of the .gitignore files.
	Ignore Text `json:"ignore,omitzero"`
	// NamesOnly makes OpTreeList leave out the hashes, and so read no file.
	NamesOnly bool `json:"names_only,omitzero"`
	// Cache is a file in which OpTreeList and OpTreeWrite remember hashes.
	Cache Text `json:"cache,omitzero"`
	// Check makes OpTreeWrite stop at a file that does not have its record's hash now.
	Check bool `json:"check,omitzero"`
}
