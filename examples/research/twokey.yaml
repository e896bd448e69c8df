# A research agent. It only reads: its files, and pages of the listed hosts.
#   twokey agent add research-bot --profile research
version: 1

files: {}

web:
  hosts: ["*.wikipedia.org", arxiv.org, pkg.go.dev]
  max_size: 512KiB

screen:
  injection: ask
  ssn: deny               # a URL can carry data out
  card_number: deny

profiles:
  research:
    tools: [read_file, list_directory, http_get]
    effects: {read: allow, network: allow, write: deny, mutate: deny}
    # Its workspace is empty until you give it something to read:
    # roots: {papers: /srv/papers, notes: /srv/notes}
    budget:               # so every action must name its run
      steps: 200
      calls: {http_get: 50}
      tokens: 2000000
      time: 2h
      repeats: 5

rules:
  - name: long-url-after-the-web
    tools: [http_get]
    when: untrusted && size(args.url) > 200
    decision: ask
    message: The run has read a page, and a URL this long could carry its files away.
