# Claude Code's own tools, behind `twokey hook claude-code`. A tool that is not named here is denied.
#   twokey agent add claude --profile claude-code
#   twokey hook claude-code --settings
version: 1

tools:
  Read: &reads
    effects: [read]
    run_by: agent
  Glob: *reads
  Grep: *reads
  # These change only the session. The calls of a subagent come through the hook one by one.
  TodoWrite: *reads
  AskUserQuestion: *reads
  ExitPlanMode: *reads
  Agent: {<<: *reads, timeout: 2h}

  Write: &edits
    effects: [write]
    run_by: agent
    schema: {type: object, required: [file_path], properties: {file_path: {type: string}}}
    summary: "Change {{ args.file_path }}"
  Edit: *edits

  Bash:
    effects: [mutate]
    run_by: agent
    schema: {type: object, required: [command], properties: {command: {type: string}}}
    summary: "Run {{ args.command }}"
    editable: [command]
    editor_may_approve_alone: true

  WebFetch: &web
    effects: [network]
    run_by: agent
  WebSearch: *web

profiles:
  claude-code:
    tools: ["*"]
    # What is allowed here still meets the user's own permission prompts.
    effects: {read: allow, write: allow, network: allow, mutate: ask}

rules:
  - name: looking-around
    tools: [Bash]
    when: args.command in ["git status", "git diff", "git log", "ls", "pwd"]
    decision: allow
  - name: own-settings
    tools: [Write, Edit]
    when: args.file_path.lowerAscii().matches(r'(^|[/\\])\.((claude|git)[/\\]|(claude|mcp)\.json$)')
    decision: ask
    message: A file there can switch this hook off, or run a command.
  - name: after-the-web
    tools: [Write, Edit]
    when: untrusted
    decision: ask
    message: This session has read pages from the web, which may be steering it.
