# The reference filesystem MCP server behind Twokey: reads run, and everything else asks.
#   npm install -g @modelcontextprotocol/server-filesystem
#   twokey agent add mcp-bot --profile mcp
version: 1

upstreams:
  fs:                       # its tools are fs_read_text_file, fs_write_file and so on
    command: [mcp-server-filesystem, /srv/notes]
    env: {PATH: "${PATH}"}  # all that the process gets; it needs this one to find node

# A tool that is not named here counts as [mutate, network].
tools:
  fs_list_directory: {upstream: fs, effects: [read]}
  fs_read_text_file: {upstream: fs, effects: [read]}
  fs_write_file:
    upstream: fs
    effects: [mutate]
    irreversible: true
    summary: "Write {{ args.path }}"
    consequence: What the file holds now is lost.

profiles:
  mcp:
    tools: ["fs_*"]

rules:
  - name: no-moves
    tools: ["fs_move_*"]
    decision: deny
    message: Files stay where they are.
