openapi: 3.1.0
info:
  title: Twokey
  version: "1"
  summary: An approval gateway between AI agents and the tools that do real things.
  description: |
    An agent proposes a tool call as an **action**. Policy allows it, denies it or asks people, and Twokey runs the tool.

    1. `GET /v1/tools` lists what the agent may propose.
    2. `POST /v1/actions?wait=25&until=pending` proposes a call. If it is `pending`, show someone its `review_url`.
    3. Repeat `GET /v1/actions/{id}?wait=25` until `done`. A wait that runs out is no rejection.
    4. Give the model `tool_result`, or `message` and `output`.

    A call that policy or a person refuses is no HTTP error: it is an action that ended `denied` or `rejected`.
    An action that ends `unknown` may have taken effect, so never propose it again.

    A request with an unknown field is refused. Replies may gain fields and codes, so ignore what you do not know.
    A body holds at most 1 MiB. What the caller may not see is a 404.
    The same tools are served over MCP at `/mcp`, which this document does not describe.
servers:
  - url: /
security:
  - bearer: []
tags:
  - {name: actions, description: Propose tool calls and follow them.}
  - {name: review, description: Decide as a person.}
  - {name: runs, description: "One task of one agent, with its budget and grants."}
  - {name: agents, description: What a harness needs before it prompts its model.}
  - {name: audit, description: The log of every change.}
  - {name: service, description: Probes and this document. They need no credential.}

paths:
  /v1/actions:
    post:
      operationId: submitAction
      tags: [actions]
      summary: Propose a tool call
      description: |
        For an agent. Once this answers, the action survives any crash.

        It is safe to repeat with an `Idempotency-Key`, or with a `tool_call` that has an id: that is a repeat
        if the id, `run`, `on_behalf_of`, tool and arguments all match. With neither, every request is a new action.
        A call id's finished read is read afresh. A payment that is identical to a recent one goes to review as `likely_duplicate`.
      parameters:
        - name: Idempotency-Key
          in: header
          description: |
            Names this submission among the agent's own. Choose it once, and send it with every retry.
            A new key also says that a second, identical payment is meant, unless it starts with `auto-`.
          schema: {type: string, maxLength: 255}
        - $ref: "#/components/parameters/Wait"
        - $ref: "#/components/parameters/Until"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Submission"}
            examples:
              plain:
                value: {tool: refund_order, arguments: {order_id: "#1042", amount: 1250.5}, reason: The desk arrived broken., run: ticket-17}
              openai:
                value:
                  tool_call: {id: call_1, type: function, function: {name: get_order, arguments: '{"order_id": "#1042"}'}}
              openai-responses:
                value:
                  tool_call: {type: function_call, call_id: call_1, name: get_order, arguments: '{"order_id": "#1042"}'}
              anthropic:
                value:
                  tool_call: {type: tool_use, id: toolu_1, name: get_order, input: {order_id: "#1042"}}
              gemini:
                value:
                  tool_call: {functionCall: {name: get_order, args: {order_id: "#1042"}}}
              bedrock:
                value:
                  tool_call: {toolUse: {toolUseId: tooluse_1, name: get_order, input: {order_id: "#1042"}}}
      responses:
        "201":
          description: The new action, even if policy denies it.
          headers:
            Location: {$ref: "#/components/headers/Location"}
          content: &action
            application/json:
              schema: {$ref: "#/components/schemas/Action"}
        "200": {description: "A repeat. This is the first action, and nothing runs again.", content: *action}
        "400": &badRequest {$ref: "#/components/responses/BadRequest"}
        "401": &unauthenticated {$ref: "#/components/responses/Unauthenticated"}
        "403": &forbidden {$ref: "#/components/responses/Forbidden"}
        "408": &tooSlow {$ref: "#/components/responses/TooSlow"}
        "409":
          description: "`idempotency_conflict`: the key was used with another body."
          content: &problem
            application/problem+json:
              schema: {$ref: "#/components/schemas/Problem"}
        "413": &tooLarge {$ref: "#/components/responses/TooLarge"}
        "422":
          description: "`invalid_request`, `invalid_arguments` or `nesting_too_deep`. No action is made, so give the model the `detail`."
          content: *problem
        "429": &tooMany {$ref: "#/components/responses/TooMany"}
        "500": &internal {$ref: "#/components/responses/Internal"}
        "503": &unavailable {$ref: "#/components/responses/Unavailable"}
    get:
      operationId: listActions
      tags: [actions]
      summary: List actions
      description: |
        Newest first. An agent sees its own, a reviewer those that concern them, and an auditor or admin all.
        Sensitive arguments are masked.
      parameters:
        - name: status
          in: query
          description: Only actions with one of these statuses.
          explode: false
          schema: {type: array, items: {$ref: "#/components/schemas/Status"}}
        - {name: run, in: query, description: "A run's id, or for an agent its name.", schema: {type: string}}
        - $ref: "#/components/parameters/Cursor"
        - $ref: "#/components/parameters/Limit"
      responses:
        "200":
          description: A page of actions.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ActionPage"}
        "400": *badRequest
        "401": *unauthenticated
        "404": &notFound {$ref: "#/components/responses/NotFound"}
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/actions/{id}:
    parameters: [{$ref: "#/components/parameters/ActionID"}]
    get:
      operationId: getAction
      tags: [actions]
      summary: Get an action, or wait for it
      parameters:
        - $ref: "#/components/parameters/Wait"
        - $ref: "#/components/parameters/Until"
      responses:
        "200": &theAction {description: The action as it now stands., content: *action}
        "400": *badRequest
        "401": *unauthenticated
        "404": *notFound
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/actions/{id}/cancel:
    parameters: [{$ref: "#/components/parameters/ActionID"}]
    post:
      operationId: cancelAction
      tags: [actions]
      summary: Call off an action
      description: For its agent or an admin. After a 200 the tool is never called. Safe to repeat.
      responses:
        "200": *theAction
        "401": *unauthenticated
        "403": *forbidden
        "404": *notFound
        "409": {description: "`not_cancellable`: it is running or has ended.", content: *problem}
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/actions/{id}/votes:
    parameters: [{$ref: "#/components/parameters/ActionID"}]
    post:
      operationId: voteOnAction
      tags: [review]
      summary: Approve or reject
      description: For a reviewer, if the policy sets `review.allow_tokens`. One rejection ends the action. Safe to repeat.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Ballot"}
      responses:
        "200": *theAction
        "400": *badRequest
        "401": *unauthenticated
        "403": &mayNotVote {$ref: "#/components/responses/MayNotVote"}
        "404": *notFound
        "408": *tooSlow
        "409": &changed
          description: "`not_pending`: it is not waiting for review. `digest_mismatch`: it has changed since you looked."
          content: *problem
        "413": *tooLarge
        "422": {description: "`invalid_request`, or `not_grantable` if policy does not offer that grant.", content: *problem}
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/actions/{id}/withdraw:
    parameters: [{$ref: "#/components/parameters/ActionID"}]
    post:
      operationId: withdrawApproval
      tags: [review]
      summary: Take back an approval
      description: For whoever gave it, if the policy sets `review.allow_tokens`. If the answer is lost, get the action before you try again.
      responses:
        "200": *theAction
        "401": *unauthenticated
        "403": *mayNotVote
        "404": *notFound
        "409": {description: "`not_pending`: it is running or has ended. `not_approved`: you have no approval on it.", content: *problem}
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/actions/{id}/notes:
    parameters: [{$ref: "#/components/parameters/ActionID"}]
    post:
      operationId: addNote
      tags: [review]
      summary: Add a note, ask the agent, or answer
      description: |
        A person who can see the action adds a note, which its agent never gets. With `to_agent`, a reviewer or an admin asks the agent
        of a pending action. That agent answers here, and can write nothing else. None of these changes a digest, a vote or a deadline.

        It is safe to repeat with an `Idempotency-Key`, or with `answers`. Without a key, a person's latest note is not added again for five minutes.
      parameters:
        - {name: Idempotency-Key, in: header, description: Any text that names this one note., schema: {type: string, maxLength: 255}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewNote"}
      responses:
        "200": *theAction
        "400": *badRequest
        "401": *unauthenticated
        "403": *forbidden
        "404": *notFound
        "408": *tooSlow
        "409":
          description: |
            `not_pending`: it is too late to ask. `no_open_question`: there is nothing to answer. `too_many_notes`: the action has 100 notes,
            or 10 questions. `already_ended`: it was erased. `idempotency_conflict`: the key was used for another note.
          content: *problem
        "413": *tooLarge
        "422": {description: "`invalid_request`, also for an answer that the input screen denies.", content: *problem}
        "429": *tooMany
        "500": *internal
        "503": *unavailable
    get:
      operationId: listNotes
      tags: [review]
      summary: Read the notes, questions and answers
      description: Oldest first, and all on one page. The agent gets only the questions and its answers. An erased action has none.
      responses:
        "200":
          description: The notes.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/NotePage"}
        "401": *unauthenticated
        "404": *notFound
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/actions/{id}/edit:
    parameters: [{$ref: "#/components/parameters/ActionID"}]
    post:
      operationId: editAction
      tags: [review]
      summary: Change arguments
      description: |
        For a reviewer, if the policy sets `review.allow_tokens`. It starts a new revision, in which no earlier vote counts,
        and approves nothing. Wait with `until=pending` for the new `review_digest`. If the answer is lost, get the action before you try again.
      parameters:
        - $ref: "#/components/parameters/Wait"
        - $ref: "#/components/parameters/Until"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Edit"}
      responses:
        "200": *theAction
        "400": *badRequest
        "401": *unauthenticated
        "403": *mayNotVote
        "404": *notFound
        "408": *tooSlow
        "409": *changed
        "413": *tooLarge
        "422": {description: "`not_editable`, `invalid_request`, `invalid_arguments` or `nesting_too_deep`.", content: *problem}
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/actions/{id}/start:
    parameters: [{$ref: "#/components/parameters/ActionID"}]
    post:
      operationId: startAction
      tags: [actions]
      summary: Start a tool that the agent runs itself
      description: |
        For its agent, once an action with `run_by: agent` is approved. It makes the last check on fresh targets, and answers 200 at most once.
        Run the tool with the reply's `arguments`, which a reviewer may have edited. After any other answer, or none, do not run it.
      responses:
        "200": *theAction
        "401": *unauthenticated
        "403": *forbidden
        "404": *notFound
        "409":
          description: |
            `not_ready`: its target is busy or cannot be read, it is paused, or no worker came; ask again. `not_approved`: it has ended,
            or waits for review, perhaps anew. `already_started`. `not_run_by_agent`: Twokey runs this tool.
          content: *problem
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/actions/{id}/result:
    parameters: [{$ref: "#/components/parameters/ActionID"}]
    post:
      operationId: reportResult
      tags: [actions]
      summary: Report how a started tool ended
      description: For its agent. It also settles an action that has become `unknown` for want of a result. Safe to repeat.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Result"}
      responses:
        "200": *theAction
        "400": *badRequest
        "401": *unauthenticated
        "403": *forbidden
        "404": *notFound
        "408": *tooSlow
        "409": {description: "`not_started`, `not_run_by_agent`, or `already_ended` with another outcome.", content: *problem}
        "413": *tooLarge
        "422": {$ref: "#/components/responses/Invalid"}
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/actions/{id}/resolve:
    parameters: [{$ref: "#/components/parameters/ActionID"}]
    post:
      operationId: resolveAction
      tags: [review]
      summary: Settle an unknown outcome
      description: For an admin or one of its reviewers, who has found out what happened. If the answer is lost, get the action before you try again.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Resolution"}
      responses:
        "200": *theAction
        "400": *badRequest
        "401": *unauthenticated
        "403": *forbidden
        "404": *notFound
        "408": *tooSlow
        "409": {description: "`not_unknown`: there is nothing to settle. `call_under_way`: it is too early to call it failed.", content: *problem}
        "413": *tooLarge
        "422": &invalid {$ref: "#/components/responses/Invalid"}
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/runs:
    post:
      operationId: openRun
      tags: [runs]
      summary: Open a run
      description: |
        For an agent, to give a run a task text or less than the profile allows. Otherwise a new name in an action's `run` opens one.
        Safe to repeat only with a `name`.
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/RunRequest"}
      responses:
        "201":
          description: The new run.
          headers:
            Location: {$ref: "#/components/headers/Location"}
          content: &run
            application/json:
              schema: {$ref: "#/components/schemas/Run"}
        "200": {description: A repeat. This is the first run., content: *run}
        "400": *badRequest
        "401": *unauthenticated
        "403": *forbidden
        "408": *tooSlow
        "409": {description: "`already_exists`: a run with another body has this name.", content: *problem}
        "413": *tooLarge
        "422": {description: "`invalid_request`, or `widens_profile` if it asks for more than the profile has.", content: *problem}
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/runs/{run}:
    parameters: [{$ref: "#/components/parameters/RunID"}]
    get:
      operationId: getRun
      tags: [runs]
      summary: Get a run
      responses:
        "200": &theRun {description: The run as it now stands., content: *run}
        "401": *unauthenticated
        "404": *notFound
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/runs/{run}/usage:
    parameters: [{$ref: "#/components/parameters/RunID"}]
    post:
      operationId: reportUsage
      tags: [runs]
      summary: Report tokens and cost
      description: For the run's agent. The figures are totals so far, so it is safe to repeat.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Usage"}
      responses: &steered
        "200": *theRun
        "400": *badRequest
        "401": *unauthenticated
        "403": *forbidden
        "404": *notFound
        "408": *tooSlow
        "413": *tooLarge
        "422": *invalid
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/runs/{run}/stop:
    parameters: [{$ref: "#/components/parameters/RunID"}]
    post:
      operationId: stopRun
      tags: [runs]
      summary: Stop a run
      description: |
        For its agent, one of its reviewers or an admin. It cancels what is waiting and refuses what follows.
        A call that is under way ends as it will. Safe to repeat.
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Stop"}
      responses: *steered

  /v1/runs/{run}/grants/{grant}/revoke:
    parameters:
      - $ref: "#/components/parameters/RunID"
      - {name: grant, in: path, required: true, description: The grant's id., schema: {type: string}}
    post:
      operationId: revokeGrant
      tags: [runs]
      summary: End a grant
      description: For whoever may stop the run. Safe to repeat.
      responses:
        "200": *theRun
        "401": *unauthenticated
        "403": *forbidden
        "404": *notFound
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/tools:
    get:
      operationId: listTools
      tags: [agents]
      summary: List the agent's tools
      parameters:
        - name: format
          in: query
          description: Gives `items` in a vendor's shape, to pass to the model as its `tools`. A name that vendors refuse gets an alias, which works in `tool_call`.
          schema: {$ref: "#/components/schemas/Format"}
        - {name: run, in: query, description: A run's name or id. Tools that it lacks are left out., schema: {type: string}}
      responses:
        "200":
          description: Every tool, on one page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ToolPage"}
        "400": *badRequest
        "401": *unauthenticated
        "403": *forbidden
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/screen:
    post:
      operationId: screenText
      tags: [agents]
      summary: Screen a text for prompt injection
      description: For an agent. It matches the policy's patterns, and stores nothing.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ScreenRequest"}
      responses:
        "200":
          description: What matched.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Screening"}
        "400": *badRequest
        "401": *unauthenticated
        "403": *forbidden
        "408": *tooSlow
        "413": *tooLarge
        "422": *invalid
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/policy/proposals:
    post:
      operationId: proposePolicy
      tags: [review]
      summary: Propose a policy
      description: |
        For an admin. The proposal is an action, and a second person's approval publishes the policy.
        A faulty file is a 422 that lists its lines, and so is a proposal that no one could approve.
        It is safe to repeat: while your proposal of the same text and commit is pending, that one is returned.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/PolicyProposal"}
      responses:
        "200":
          description: The proposal, or that none is needed.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ProposedPolicy"}
        "400": *badRequest
        "401": *unauthenticated
        "403": *forbidden
        "408": *tooSlow
        "413": *tooLarge
        "422": *invalid
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/audit/events:
    get:
      operationId: listEvents
      tags: [audit]
      summary: Read the audit log
      description: |
        For an auditor. Oldest first. To take every event exactly once, set `follow`: sealed events then come in the order of
        their positions, and `next_cursor` is never null. Without it they come by id, and one that commits late can be passed over.
      parameters:
        - {name: follow, in: query, description: "Follow the whole log. It has cursors of its own, and does not go with `action`.", schema: {type: boolean, default: false}}
        - {name: wait, in: query, description: "With `follow`: seconds to hold the reply while there is no event; more than 60 counts as 60.", schema: {type: number, minimum: 0, default: 0}}
        - {name: payloads, in: query, description: "With `follow`: include the payloads. Without `follow` they always come.", schema: {type: boolean, default: false}}
        - {name: action, in: query, description: Only the events of the action with this id., schema: {type: string}}
        - $ref: "#/components/parameters/Cursor"
        - $ref: "#/components/parameters/Limit"
      responses:
        "200":
          description: A page of events.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/EventPage"}
        "400": *badRequest
        "401": *unauthenticated
        "403": *forbidden
        "409": {description: "`log_changed`: the log that the cursor came from was restored, cut or changed.", content: *problem}
        "429": *tooMany
        "500": *internal
        "503": *unavailable

  /v1/openapi.json:
    get:
      operationId: getOpenAPI
      tags: [service]
      summary: Get this document
      description: It is also at `/openapi.json`.
      security: []
      responses:
        "200":
          description: This document.
          content:
            application/json:
              schema: {type: object}

  /healthz:
    get:
      operationId: getLiveness
      tags: [service]
      summary: Is the process alive?
      security: []
      responses:
        "200":
          description: It is.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Liveness"}

  /readyz:
    get:
      operationId: getReadiness
      tags: [service]
      summary: Can the server take requests?
      security: []
      responses:
        "200":
          description: It can, with or without its queue.
          content: &readiness
            application/json:
              schema: {$ref: "#/components/schemas/Readiness"}
        "503": {description: It cannot reach or write to its database., content: *readiness}

components:
  securitySchemes:
    bearer:
      type: http
      scheme: bearer
      description: An agent's key from `twokey agent add`, or a person's token from `twokey user token`.

  parameters:
    ActionID: {name: id, in: path, required: true, description: The action's id., schema: {type: string}}
    RunID: {name: run, in: path, required: true, description: "The run's id, or for its agent its name.", schema: {type: string}}
    Wait:
      name: wait
      in: query
      description: Seconds to hold the reply for `until`; more than 60 counts as 60. When they run out, the reply is the action as it stands.
      schema: {type: number, minimum: 0, default: 0}
    Until:
      name: until
      in: query
      description: "`done` waits for the end. `pending` also answers as soon as the action waits for a person, or for its agent to start it. `approved` waits for the decision, either way. `question` is `done`, but also answers while the agent has a question to answer, or an action to start."
      schema: {type: string, enum: [done, pending, approved, question], default: done}
    Cursor: {name: cursor, in: query, description: The `next_cursor` of the page before., schema: {type: string}}
    Limit: {name: limit, in: query, description: The most items on a page; more than 200 counts as 200. A page of large items has fewer., schema: {type: integer, minimum: 1, default: 50}}

  headers:
    Location: {description: The path of what was made., required: true, schema: {type: string}}
    RetryAfter: {description: Seconds to wait before trying again., required: true, schema: {type: integer}}

  responses:
    BadRequest: {description: "`invalid_json` or `invalid_parameter`.", content: *problem}
    Unauthenticated: {description: "`unauthenticated`: the credential is missing, wrong or revoked.", content: *problem}
    Forbidden: {description: "`forbidden`: this is not for this kind of caller.", content: *problem}
    MayNotVote:
      description: |
        `forbidden`: an agent never can. `tokens_not_allowed`: the policy takes votes from the console only.
        `sign_in_too_old`: a rule demands a recent sign-in for an approval, which a token never has.
        `passkey_required`: a rule takes only approvals that are signed by a passkey, in the console.
        `not_eligible`: you lack the role or the group. `self_approval`: it was made for you or by your agent. `no_open_seat`: your seat is taken.
      content: *problem
    NotFound: {description: "`not_found`: there is no such thing, or the caller may not see it.", content: *problem}
    TooLarge: {description: "`body_too_large`.", content: *problem}
    TooSlow: {description: "`body_too_slow`: the body did not arrive in time.", content: *problem}
    TooMany:
      description: |
        A limit has been reached, and nothing was changed. `too_many_requests`: the caller's rate. `too_many_open_actions`: the agent's
        actions that have not ended. `too_many_runs`: the runs that it has opened in the last hour. `too_many_waiters`: requests that wait.
        `too_many_large_bodies`: the memory for bodies.
      headers:
        Retry-After: {$ref: "#/components/headers/RetryAfter"}
      content: *problem
    Invalid: {description: "`invalid_request`: a field is missing, unknown or wrong.", content: *problem}
    Internal: {description: "`internal`: the server's log has the cause.", content: *problem}
    Unavailable:
      description: "`unavailable`: the database cannot be used just now."
      headers:
        Retry-After: {$ref: "#/components/headers/RetryAfter"}
      content: *problem

  schemas:
    Submission:
      type: object
      description: Either `tool` and `arguments`, or `tool_call`.
      additionalProperties: false
      properties:
        tool: {type: string, maxLength: 255}
        arguments: {$ref: "#/components/schemas/Arguments"}
        tool_call: {$ref: "#/components/schemas/ToolCall"}
        reason: {type: string, maxLength: 10000, description: "Why, for the reviewers."}
        run: {type: string, maxLength: 255, description: A run's name or id. A new name opens a run. Keep it out of the model's hands.}
        on_behalf_of: {type: string, maxLength: 255, description: Who asked. A person with this address cannot approve the action.}
      oneOf:
        - required: [tool]
        - required: [tool_call]
    Arguments:
      type: [object, string, "null"]
      description: An object at most 64 levels deep, or a string that holds one. Null and the empty string mean `{}`.

    Format:
      type: string
      description: A vendor's shape for definitions, calls and results.
      enum: [openai, openai-responses, anthropic, gemini, bedrock]
    ToolCall:
      description: One call exactly as the model emitted it. Other fields are ignored.
      anyOf:
        - $ref: "#/components/schemas/OpenAICall"
        - $ref: "#/components/schemas/OpenAIResponsesCall"
        - $ref: "#/components/schemas/AnthropicCall"
        - $ref: "#/components/schemas/GeminiCall"
        - $ref: "#/components/schemas/BedrockCall"
    OpenAICall:
      type: object
      description: An entry of a chat completion's `tool_calls`.
      additionalProperties: true
      required: [function]
      properties:
        id: {type: [string, "null"]}
        type: {type: string, const: function}
        function:
          type: object
          additionalProperties: true
          required: [name]
          properties:
            name: {type: string}
            arguments: {$ref: "#/components/schemas/Arguments"}
    OpenAIResponsesCall:
      type: object
      description: An item of a response's `output`.
      additionalProperties: true
      required: [type, name]
      properties:
        type: {type: string, const: function_call}
        call_id: {type: [string, "null"]}
        name: {type: string}
        arguments: {$ref: "#/components/schemas/Arguments"}
    AnthropicCall:
      type: object
      description: A block of a message's `content`.
      additionalProperties: true
      required: [type, name]
      properties:
        type: {type: string, const: tool_use}
        id: {type: [string, "null"]}
        name: {type: string}
        input: {$ref: "#/components/schemas/Arguments"}
    GeminiCall:
      type: object
      description: One of a candidate's `parts`.
      additionalProperties: true
      required: [functionCall]
      properties:
        functionCall:
          type: object
          additionalProperties: true
          required: [name]
          properties:
            id: {type: [string, "null"]}
            name: {type: string}
            args: {$ref: "#/components/schemas/Arguments"}
    BedrockCall:
      type: object
      description: A block of a Converse message's `content`.
      additionalProperties: true
      required: [toolUse]
      properties:
        toolUse:
          type: object
          additionalProperties: true
          required: [name]
          properties:
            toolUseId: {type: [string, "null"]}
            name: {type: string}
            input: {$ref: "#/components/schemas/Arguments"}
    ToolResult:
      description: |
        The answer to a `tool_call`, in its shape, once the action is done or if its arguments cannot be read. Append it to the conversation.
        Its text is the tool's answer after a plain success, and otherwise starts with the action's `message`.
      oneOf:
        - $ref: "#/components/schemas/OpenAIResult"
        - $ref: "#/components/schemas/OpenAIResponsesResult"
        - $ref: "#/components/schemas/AnthropicResult"
        - $ref: "#/components/schemas/GeminiResult"
        - $ref: "#/components/schemas/BedrockResult"
    OpenAIResult:
      type: object
      required: [role, tool_call_id, content]
      properties:
        role: {type: string, const: tool}
        tool_call_id: {type: string}
        content: {type: string}
    OpenAIResponsesResult:
      type: object
      required: [type, call_id, output]
      properties:
        type: {type: string, const: function_call_output}
        call_id: {type: string}
        output: {type: string}
    AnthropicResult:
      type: object
      required: [type, tool_use_id, content, is_error]
      properties:
        type: {type: string, const: tool_result}
        tool_use_id: {type: string}
        content: {type: string}
        is_error: {type: boolean}
    GeminiResult:
      type: object
      required: [functionResponse]
      properties:
        functionResponse:
          type: object
          required: [name, response]
          properties:
            id: {type: string}
            name: {type: string}
            response:
              type: object
              description: It has `output` after a success, and otherwise `error`.
              properties:
                output: {type: string}
                error: {type: string}
    BedrockResult:
      type: object
      required: [toolResult]
      properties:
        toolResult:
          type: object
          required: [toolUseId, content]
          properties:
            toolUseId: {type: string}
            content:
              type: array
              items: {type: object, required: [text], properties: {text: {type: string}}}

    Action:
      type: object
      description: One proposed tool call, and what has become of it.
      required: [
        id, status, done, code, message, agent, run, on_behalf_of, tool, arguments, reason, summary, amount, rules, policy_version,
        approvals, revision, action_digest, target_digest, review_digest, created_at, expires_at, finished_at, review_url, output]
      properties:
        id: {type: string}
        status: {$ref: "#/components/schemas/Status"}
        done: {type: boolean, description: "Whether to stop waiting. Once it is true, only `unknown` can change, and a Stripe refund can fail."}
        code: {$ref: "#/components/schemas/Code"}
        message: {type: string, description: "For the model: what happened, why, and whether to try again."}
        agent: {type: string}
        run: {type: string, description: "As it was submitted, or empty."}
        on_behalf_of: {type: string}
        on_behalf_of_verified: {type: boolean, description: "True if `on_behalf_of` is from the person's OAuth access token. Otherwise absent."}
        tool: {type: string}
        arguments:
          type: [object, "null"]
          description: What runs. Sensitive values are masked, except for its agent and, while it is pending, for reviewers.
        reason: {type: string}
        original_arguments: {type: object, description: "What the agent proposed, if reviewers edited it."}
        edited_by: {type: array, items: {type: string}}
        summary: {type: string, description: The policy's one line about the call.}
        amount:
          oneOf: [{$ref: "#/components/schemas/Amount"}, {type: "null"}]
        rules: {type: array, items: {type: string}, description: The names of the rules that decided.}
        policy_version: {type: string}
        approvals: {$ref: "#/components/schemas/Approvals"}
        revision: {type: integer, description: "Starts at 1. An edit or a changed target starts the next, and voids the votes."}
        action_digest: {type: string, description: "Covers the agent, `on_behalf_of`, run, tool and arguments."}
        target_digest: {type: string, description: Covers the watched fields of the targets. Empty until they are read.}
        review_digest: {type: string, description: Covers all that a reviewer decides on. A vote or an edit must name it.}
        run_by: &runBy {type: string, enum: [agent], description: "The agent runs the tool itself, once it has started the action."}
        must_report: {type: boolean, description: "That tool has an amount or is irreversible, so report a failure only if it certainly had no effect."}
        blocked_by: {type: string, description: The action that must finish with a shared target first.}
        duplicate_of: {type: string, description: An earlier action that this one may repeat.}
        replayed: {type: boolean, description: "The call was not made again, and this is the result of an earlier one with its id."}
        idempotency_key: {type: string, description: "The key that the call was sent with, by which the tool's records know it."}
        run_id: {type: string}
        budget: {$ref: "#/components/schemas/Budget", description: What its run has left.}
        completed: {type: array, items: {$ref: "#/components/schemas/Step"}, description: "On `budget_exhausted`, what the run got done."}
        grant: {type: string, description: The id of the grant that let it through.}
        grant_offer: {$ref: "#/components/schemas/GrantScope", description: The widest grant that may go with an approval.}
        untrusted: {type: boolean, description: The run had read untrusted content before it proposed this.}
        findings: {type: array, items: {$ref: "#/components/schemas/Finding"}}
        questions: {type: array, items: {$ref: "#/components/schemas/Note"}, description: "What reviewers have asked, and the agent can still answer."}
        created_at: {type: string, format: date-time}
        expires_at: {type: [string, "null"], format: date-time, description: "The deadline to decide while pending, and to run while approved."}
        finished_at: {type: [string, "null"], format: date-time}
        review_url: {type: string, description: Its page in the console.}
        output:
          description: "The tool's answer, as JSON if it is JSON and otherwise as a string, or null. A network tool's is always a string, wrapped in `<untrusted_content>`."
        output_truncated: {type: boolean}
        structured_output:
          description: "An upstream's structured content, where that says more than `output`. It is wrapped as `output` is."
        call_format: {$ref: "#/components/schemas/Format"}
        call_id: {type: string, description: The model's id for the call.}
        tool_result: {$ref: "#/components/schemas/ToolResult"}
        reference: {type: string, description: The tool's own id for what it did.}
        erased: {type: boolean, description: "The arguments, summary, comments and output have been removed."}
    Status:
      type: string
      description: |
        `submitted`, `pending` (waiting for people), `approved` and `running` are open. The rest are done.
        `denied` (by policy), `rejected` (by a person), `expired`, `cancelled` and `stale` (its target kept changing) never ran.
        `unknown` may have taken effect, and later becomes `succeeded` or `failed`.
      enum: [submitted, pending, approved, running, succeeded, failed, unknown, denied, rejected, expired, cancelled, stale]
    Code:
      description: Why the action has its status. Where there is no more to say, it is the status.
      anyOf:
        - $ref: "#/components/schemas/Status"
        - title: Why pending
          type: string
          enum: [approval_required, target_changed, tool_changed, policy_changed, edited, likely_duplicate]
        - title: Why denied
          type: string
          enum: [
            tool_not_allowed, invalid_arguments, invalid_amount, target_not_found, requirement_failed, policy_violation, policy_error, no_approver,
            action_changed, paused, budget_exhausted, run_stopped, run_required, loop_detected, already_rejected]
        - title: Why failed
          type: string
          enum: [tool_error, tool_unreachable, target_unavailable, resolved]
        - title: More about a success
          description: "`reconciled` is also the code of an action that a look-up found to have failed, and `accepted` that of a running one that is being followed."
          type: string
          enum: [reconciled, output_withheld, refund_pending, accepted]
        - title: Why expired
          type: string
          enum: [review_expired, run_window_expired]
    Amount:
      type: object
      required: [minor, currency]
      properties:
        minor: {type: integer, format: int64, description: "In the currency's smallest unit, such as cents."}
        currency: {type: string, description: An ISO 4217 code.}
    Approvals:
      type: object
      required: [needed, given]
      properties:
        needed: {type: integer}
        given: {type: integer}
    Step:
      type: object
      required: [id, tool, summary]
      properties:
        id: {type: string, description: The action's id.}
        tool: {type: string}
        summary: {type: string}
    ActionPage:
      type: object
      required: [items, next_cursor]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Action"}}
        next_cursor: &cursor {type: [string, "null"], description: Null on the last page.}

    Vote: {type: string, enum: [approve, reject]}
    Uncounted: {type: string, enum: [withdrawn, voided, voter_disabled, seat_gone, sign_in_too_old, passkey_required, slack_not_allowed]}
    Ballot:
      type: object
      additionalProperties: false
      required: [vote, review_digest]
      properties:
        vote: {$ref: "#/components/schemas/Vote"}
        review_digest: &seen {type: string, description: That of the action as the person saw it. Never fetch it afresh just to send it.}
        comment: {type: string, maxLength: 10000, description: The agent is told the comment of a rejection.}
        grant: {$ref: "#/components/schemas/GrantScope", description: "Extends an approval to the rest of the run, up to the action's `grant_offer`."}
    NewNote:
      type: object
      additionalProperties: false
      required: [text]
      properties:
        text: {type: string, maxLength: 2000}
        to_agent: {type: boolean, description: Makes a person's note a question.}
        answers: {type: string, description: The id of the question that the agent answers. It may be left out while only one is open.}
    NoteKind: {type: string, description: "An `answer` is the agent's word, which no one has verified.", enum: [note, question, answer]}
    Note:
      type: object
      required: [id, kind, by, at, text]
      properties:
        id: {type: string}
        kind: {$ref: "#/components/schemas/NoteKind"}
        by: {type: string, description: "A person's address, or the agent's name."}
        at: {type: string, format: date-time}
        text: {type: string, description: The action's sensitive values are masked.}
        answers: {type: string, description: The id of an answer's question.}
        findings: {type: array, items: {$ref: "#/components/schemas/Finding"}, description: What the input screen matched in an answer.}
    NotePage:
      type: object
      required: [items, next_cursor]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Note"}}
        next_cursor: *cursor
    Edit:
      type: object
      additionalProperties: false
      required: [arguments, review_digest]
      properties:
        arguments: {$ref: "#/components/schemas/Arguments", description: Only those to change. The tool must list them as `editable`.}
        review_digest: *seen
        comment: {type: string, maxLength: 10000}
    Result:
      type: object
      additionalProperties: false
      required: [outcome]
      properties:
        outcome: {type: string, enum: [succeeded, failed]}
        output: {description: "What the tool returned, or its error."}
    Resolution:
      type: object
      additionalProperties: false
      required: [outcome, comment]
      properties:
        outcome: {type: string, enum: [succeeded, failed]}
        comment: {type: string, minLength: 1, maxLength: 10000, description: How you know.}

    PolicyProposal:
      type: object
      additionalProperties: false
      required: [source]
      properties:
        source: {type: string, description: The text of the policy file.}
        commit: {type: string, maxLength: 255, description: "The revision that the file comes from. It is shown, and not checked."}
        note: {type: string, maxLength: 10000, description: "Why, for whoever decides."}
    ProposedPolicy:
      type: object
      description: It has no `action` if the policy is in force.
      required: [version, published]
      properties:
        version: {type: string}
        action: {$ref: "#/components/schemas/Action"}
        published: {type: boolean, description: "True if it was put in force at once, as it is while the first admin sets things up."}
        warnings: {type: array, items: {type: string}, description: "Sentences that name the policy's variables that are unset, or may be, where tools run."}
    RunRequest:
      type: object
      additionalProperties: false
      properties:
        name: {type: string, maxLength: 255, description: What its actions give as `run`. The default is its id.}
        task: {type: string, maxLength: 100000, description: What the agent was asked to do. Reviewers see it.}
        tools: &tools {type: array, items: {type: string}, description: "Names and patterns to keep of the profile's tools. Absent keeps all, and empty none."}
        effects: &effects
          type: object
          description: A stricter decision for an effect. No rule or grant loosens it.
          additionalProperties: {type: string, enum: [ask, deny]}
        budget: {$ref: "#/components/schemas/Budget"}
    Narrowing:
      type: object
      description: What a run gave up of its profile.
      properties:
        tools: *tools
        effects: *effects
        budget: {$ref: "#/components/schemas/Budget"}
    Budget:
      type: object
      description: A run's limits, what it has used, or what it has left. An absent limit is no limit.
      properties:
        steps: {type: integer, description: "Actions submitted, refused ones included."}
        calls: {type: object, additionalProperties: {type: integer}, description: "By tool, the actions that have run or still may."}
        tokens: {type: integer, format: int64, description: As the harness reports them.}
        cost: {type: number, description: In whatever unit the harness reports.}
        seconds: {type: integer, description: Since the run was opened.}
        approvals: {type: integer, description: Actions sent to review.}
        repeats: {type: integer, description: How often the run may make one call. A limit only.}
    Usage:
      type: object
      additionalProperties: false
      properties:
        tokens: {type: integer, format: int64, minimum: 0}
        cost: {type: number, minimum: 0}
    Stop:
      type: object
      additionalProperties: false
      properties:
        reason: {type: string, maxLength: 10000, description: The agent is told.}
    Run:
      type: object
      required: [id, name, agent, task, narrowing, findings, limits, used, budget, untrusted, grants, created_at, stopped_at, url]
      properties:
        id: {type: string}
        name: {type: string}
        agent: {type: string}
        task: {type: string}
        narrowing: {$ref: "#/components/schemas/Narrowing"}
        findings: {type: array, items: {$ref: "#/components/schemas/Finding"}, description: What the input screen matched in the task.}
        limits: {$ref: "#/components/schemas/Budget", description: The stricter of the profile's and its own.}
        used: {$ref: "#/components/schemas/Budget"}
        budget: {$ref: "#/components/schemas/Budget", description: What is left.}
        untrusted: {type: boolean, description: A network tool has answered in it.}
        grants: {type: array, items: {$ref: "#/components/schemas/Grant"}}
        created_at: {type: string, format: date-time}
        stopped_at: {type: [string, "null"], format: date-time}
        workspace: {type: string, description: "The name of its private folder among the workers' workspaces, if its profile uses one."}
        stopped_by: {type: string}
        stop_reason: {type: string}
        url: {type: string, description: Its page in the console.}
    GrantScope:
      type: string
      description: "`call` covers the same tool with the same arguments, and `tool` the tool with any."
      enum: [call, tool]
    Grant:
      type: object
      description: A reviewer's standing approval within one run.
      required: [id, scope, tool, action, granted_by, uses, active, expires_at, revoked_at]
      properties:
        id: {type: string}
        scope: {$ref: "#/components/schemas/GrantScope"}
        tool: {type: string}
        action: {type: string, description: The action whose approval gave it.}
        granted_by: {type: string}
        uses: {type: integer}
        active: {type: boolean, description: "Whether it can cover a new action."}
        ended: {type: string, description: "Why it is not active, for people."}
        expires_at: {type: string, format: date-time}
        revoked_at: {type: [string, "null"], format: date-time}

    ToolPage:
      type: object
      required: [items, next_cursor]
      properties:
        items:
          type: array
          description: Each is a `Tool`, or with `format` that vendor's definition.
          items:
            anyOf:
              - $ref: "#/components/schemas/Tool"
              - $ref: "#/components/schemas/OpenAITool"
              - $ref: "#/components/schemas/OpenAIResponsesTool"
              - $ref: "#/components/schemas/AnthropicTool"
              - $ref: "#/components/schemas/GeminiTool"
              - $ref: "#/components/schemas/BedrockTool"
        next_cursor: *cursor
    Tool:
      type: object
      required: [name, description, effects, irreversible, schema]
      properties:
        name: {type: string}
        description: {type: string}
        effects: {type: array, items: {type: string}, description: "What it can do, such as `read`, `mutate` or `network`."}
        irreversible: {type: boolean}
        schema: {type: [object, boolean], description: The JSON Schema of its arguments.}
        run_by: *runBy
    OpenAITool:
      type: object
      required: [type, function]
      properties:
        type: {type: string, const: function}
        function:
          type: object
          required: [name, description, parameters]
          properties:
            name: {type: string}
            description: {type: string}
            parameters: {type: object}
    OpenAIResponsesTool:
      type: object
      required: [type, name, description, parameters, strict]
      properties:
        type: {type: string, const: function}
        name: {type: string}
        description: {type: string}
        parameters: {type: object}
        strict: {type: boolean}
    AnthropicTool:
      type: object
      required: [name, description, input_schema]
      properties:
        name: {type: string}
        description: {type: string}
        input_schema: {type: object}
    GeminiTool:
      type: object
      description: An entry of `functionDeclarations`.
      required: [name, description, parametersJsonSchema]
      properties:
        name: {type: string}
        description: {type: string}
        parametersJsonSchema: {type: object}
    BedrockTool:
      type: object
      description: An entry of `toolConfig.tools`.
      required: [toolSpec]
      properties:
        toolSpec:
          type: object
          required: [name, description, inputSchema]
          properties:
            name: {type: string}
            description: {type: string}
            inputSchema: {type: object, required: [json], properties: {json: {type: object}}}

    ScreenRequest:
      type: object
      additionalProperties: false
      required: [text]
      properties:
        text: {type: string}
    Screening:
      type: object
      required: [decision, findings]
      properties:
        decision: {$ref: "#/components/schemas/ScreenDecision", description: The strictest among the findings.}
        findings: {type: array, items: {$ref: "#/components/schemas/Finding"}}
    ScreenDecision: {type: string, description: From the mildest., enum: [allow, flag, ask, deny]}
    Finding:
      type: object
      description: A pattern of the input screen that matched. It never quotes the text.
      required: [pattern, in, decision]
      properties:
        pattern: {type: string}
        in: {type: string, enum: [task, reason, arguments, answer, text]}
        decision: {$ref: "#/components/schemas/ScreenDecision"}

    EventPage:
      type: object
      required: [items, next_cursor]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Event"}}
        next_cursor: *cursor
    Event:
      type: object
      required: [id, position, at, type, actor, details]
      properties:
        id: {type: integer, format: int64}
        position: {type: [integer, "null"], format: int64, description: "Its place in the sealed log, or null until it is sealed."}
        at: {type: string, format: date-time}
        type: {type: string}
        actor: {type: string}
        action: {type: string, description: The action's id.}
        details:
          type: object
          description: "Codes, rule names, amounts and digests, and never a user's text."
          additionalProperties: true
          properties:
            votes:
              type: array
              description: In action.running, the approvals that the call runs on, and why every other vote does not count.
              items:
                type: object
                properties:
                  id: {type: string}
                  voter: {type: string}
                  seats: {type: array, items: {type: object, properties: {rule: {type: string}, group: {type: string}, escalated: {type: boolean}}}}
                  uncounted: {$ref: "#/components/schemas/Uncounted"}
        payload: {type: object, description: "The arguments, targets, comment or answer, until they are erased."}

    Liveness:
      type: object
      required: [status]
      properties:
        status: {type: string, const: ok}
    Readiness:
      type: object
      required: [status, database, queue]
      properties:
        status: &health {type: string, enum: [ok, unavailable]}
        database: *health
        queue: *health
        faults: {type: array, items: {type: string}, description: "What is wrong, in words. Absent if nothing is."}

    Problem:
      type: object
      description: An error, as in RFC 9457.
      required: [type, title, status, code, detail]
      properties:
        type: {type: string, const: "about:blank"}
        title: {type: string}
        status: {type: integer}
        code: {$ref: "#/components/schemas/ProblemCode"}
        detail: {type: string, description: "The cause, fit to show to a person or a model."}
        tool_result: {$ref: "#/components/schemas/ToolResult"}
    ProblemCode:
      type: string
      description: The stable name of a cause. Only the console gives `link_expired`, `throttled` and `too_many_sockets`.
      enum: [
        invalid_json, invalid_parameter, invalid_request, invalid_arguments, nesting_too_deep, body_too_large,
        unauthenticated, forbidden, tokens_not_allowed, not_eligible, self_approval, no_open_seat, sign_in_too_old, passkey_required, not_found, method_not_allowed,
        already_exists, idempotency_conflict, not_pending, digest_mismatch, not_cancellable, not_editable, not_approved, not_unknown,
        not_run_by_agent, not_ready, already_started, not_started, already_ended,
        no_open_question, too_many_notes,
        call_under_way, not_grantable, widens_profile, too_many_runs, too_many_open_actions, too_many_requests, too_many_waiters,
        too_many_large_bodies, too_many_sockets, body_too_slow, log_changed, link_expired, throttled, unavailable, internal]
