# A coding agent: reads run, writes and commands ask, and the web is off.
#   twokey agent add coding-bot --profile coding
version: 1

files:
  # A file written into .git could make git run anything, here or on your own machine.
  deny_names: [$defaults, .git]

commands:
  allow:
    - cat
    - ls
    - wc
    - head
    - echo
    - date
    - {command: git status, flags: [-s, --short]}

sandbox:
  timeout: 30s
  memory: 1GiB

profiles:
  coding:
    tools: [read_file, list_directory, write_file, delete_file, run_shell]
    effects: {read: allow, write: ask, network: deny, mutate: deny}
    # Each run starts with an empty workspace of its own. To work on a checkout instead:
    # roots: /srv/checkouts/app
    budget:               # so every action must name its run
      steps: 500
      time: 8h
      approvals: 100
      repeats: 10
      runs_per_hour: 200

rules:
  - name: edits
    tools: [write_file]
    decision: ask
    message: A person sees each change, unless they grant writing for the run.
    grant: {scope: tool, expires: 1h}
  - name: commands
    tools: [run_shell]
    decision: ask
    message: A person sees each command, and can grant the same one again.
    grant: {scope: call, expires: 1h}
