# A config for the filesystem server. Use it so:
# actorcache proxy --config examples/filesystem.yaml -- mcp-server-filesystem /path/to/folder
#
# Each read checks its files with `depends_on`, so it shows what an editor or a shell has changed.
# It is stored only if its path is absolute or starts with `~`. Tags free outdated entries early.
ttl: 30s

cacheable_tools:
  - name: read_file
    depends_on: ["{path}"]
    tags: ["file:{path|path}"]
  - name: read_text_file
    depends_on: ["{path}"]
    tags: ["file:{path|path}"]
  - name: read_media_file
    depends_on: ["{path}"]
    tags: ["file:{path|path}"]
  # This succeeds even if a file can't be read, and the reason that it gives depends on which of the
  # file's folders exist. So it carries `names`, the tag of the listings.
  - name: read_multiple_files
    depends_on: ["{paths}"]
    tags: ["file:{paths|path}", names]
  # A write's tag can't name the folders above its file, so all listings share the tag `names`.
  - name: list_directory
    depends_on: ["{path}"]
    tags: [names]
  - name: directory_tree
    depends_on: ["{path}/**"]
    tags: [names]
  - name: search_files
    depends_on: ["{path}/**"]
    tags: [names]
  - name: list_directory_with_sizes
    depends_on: ["{path}"]
    tags: [names, sizes]
  - name: get_file_info # Never cached: it has the access time, which any read changes.
    ttl: 0
  - name: list_allowed_directories # Never cached: the server applies new roots in its own time.
    ttl: 0

writing_tools:
  # These two replace the file, so its other hard links keep the old contents.
  - name: write_file
    invalidates: ["file:{path|path}", names]
  - name: edit_file
    invalidates: ["file:{path|path}", sizes]
  - name: create_directory
    invalidates: [names]
  # This drops everything: a folder takes its files along, and links then lead elsewhere.
  - name: move_file
