# twokey policy test examples/coding/twokey.test.yaml
policy: twokey.yaml

cases:
  - name: reading runs unasked
    profile: coding
    tool: read_file
    arguments: {path: main.go}
    expect: allow

  - name: secrets cannot be read
    profile: coding
    tool: read_file
    arguments: {path: deploy/.env}
    expect: {decision: deny, code: policy_violation}

  - name: a new file takes a reviewer
    profile: coding
    tool: write_file
    arguments: {path: notes.md, content: Hello}
    targets: {file: not_found}
    expect: {decision: ask, rules: [edits], approvals: 1}

  - name: deleting asks under no rule, so it can never be granted
    profile: coding
    tool: delete_file
    arguments: {path: notes.md}
    targets: {file: {text: Hello}}
    expect: {decision: ask, rules: []}

  - name: a listed command takes a reviewer
    profile: coding
    tool: run_shell
    arguments: {command: git status --short}
    expect: {decision: ask, message: each command}

  - name: any other command is denied
    profile: coding
    tool: run_shell
    arguments: {command: git push}
    expect: {decision: deny, code: policy_violation}
