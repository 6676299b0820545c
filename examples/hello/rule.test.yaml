apiVersion: krule.dev/v1
kind: RuleTest
given: [parent.yaml]
cases:
  - name: the greeting follows its parent
    expect:
      children:
        ConfigMap/world-greeting:
          data: {text: "Hello, world!"}
    steps:
      - patch:
          ConfigMap/world: {data: {name: moon}}
        expect:
          children:
            ConfigMap/world-greeting:
              data: {text: "Hello, moon!"}
      - delete: [ConfigMap/world]
        expect:
          children: {}

  - name: an edit to the greeting is undone, and an addition is kept
    expect:
      created: [ConfigMap/world-greeting]
    steps:
      - patch:
          ConfigMap/world-greeting: {data: {text: Go away, mood: bad}}
        expect:
          children:
            ConfigMap/world-greeting:
              data: {text: "Hello, world!", mood: bad}

  - name: somebody else's ConfigMap is not taken
    given:
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: world-greeting}, data: {text: mine}}
    expect:
      errors: [{step: children.greeting, reason: NotOwned}]
      objects:
        ConfigMap/world-greeting: {data: {text: mine}}

  - name: a ConfigMap without the label is left alone
    patch:
      ConfigMap/world: {metadata: {labels: null}}
    expect:
      children: {}
