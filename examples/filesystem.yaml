# actorcache proxy --config examples/filesystem.yaml -- mcp-server-filesystem /path/to/folder
#
# Each read checks its files with `depends_on`, so it shows what an editor or a shell has changed.
# It is stored only if its path is absolute or starts with `~`. The tags free outdated entries early.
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
  # It succeeds even if a file can't be read, and the reason it gives depends on the parents.
  - name: read_multiple_files
    depends_on: ["{paths}"]
    tags: ["file:{paths|path}", names]
  # A tag can't name a file's folders, so all listings share one.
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
  - name: get_file_info # It has the access time, which a read changes.
    ttl: 0
  - name: list_allowed_directories # The server takes up new roots in its own time.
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
