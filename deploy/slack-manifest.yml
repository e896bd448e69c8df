# Twokey's Slack app. docs/slack.md has the steps.
display_information:
  name: Twokey
  description: Approve or reject what AI agents propose.
features:
  bot_user:
    display_name: Twokey
    always_online: false
  slash_commands:
    - command: /twokey
      description: Link your Slack account to Twokey
      usage_hint: link CODE
      should_escape: false
oauth_config:
  scopes:
    bot: [chat:write, commands]
settings:
  interactivity:
    is_enabled: true
  socket_mode_enabled: true
  org_deploy_enabled: false
  token_rotation_enabled: false
