# actorcache proxy --config examples/git.yaml -- mcp-server-git --repository /path/to/repository
#
# Unseen until the TTL ends:
# - Files changed by an editor, a build or another MCP server. An agent that edits files and then
#   asks for a diff should have `ttl: 0` on git_status, git_diff and git_diff_unstaged.
# - git run anywhere else: a commit in a shell, a fetch, a change of config.
# - The clock, which moves a date such as "2 hours ago" in git_log.
ttl: 10s

# No tag names the repository: worktrees share branches, and a submodule shows in its parent.
cacheable_tools:
  - name: git_diff_unstaged
    tags: [index]
  # A new branch can be the upstream, give an unborn HEAD its commit, or hide a revision's name.
  - name: git_status
    tags: [index, branches]
  - name: git_diff_staged
    tags: [index, branches]
  - name: git_diff
    tags: [index, branches]
  - name: git_show # The revision ":notes.txt" is the staged file.
    tags: [index, branches]
  - name: git_branch
    tags: [branches]
  - name: git_log

writing_tools:
  - name: git_add
    invalidates: [index]
  - name: git_reset
    invalidates: [index]
  - name: git_create_branch
    invalidates: [branches]
  # These drop everything: they move HEAD and run hooks.
  - name: git_commit
  - name: git_checkout
