apiVersion: krule.dev/v1
kind: RuleTest
given: [objects.yaml]
replies:
  pulls: {result: {status: 200, body: [{number: 7, head: {sha: a1}}, {number: 9, head: {sha: b1}}]}}
cases:
  - name: each open pull request has a namespace, which follows its commits and goes with it
    expect:
      created: [Namespace/shop-pr-7, Namespace/shop-pr-9]
      status: {namespaces: [shop-pr-7, shop-pr-9]}
    steps:
      - replies:
          pulls: {result: {status: 200, body: [{number: 9, head: {sha: b2}}]}}
        wait: 2m
        expect:
          deleted: [Namespace/shop-pr-7]
          children:
            Namespace/shop-pr-9: {metadata: {annotations: {example.com/commit: b2}}}

  - name: an outage or a missing page deletes nothing
    expect: {errors: []}
    steps:
      - replies:
          pulls: {error: {code: Http503, message: the server answered 503}}
        wait: 2m
        expect:
          deleted: []
          status: {conditions: {Ready: {status: "False", reason: Http503}}}
      - replies:
          pulls: {error: {code: MissingPage, message: a later page could not be read}}
        wait: 2m
        expect: {deleted: [], status: {namespaces: [shop-pr-7, shop-pr-9]}}
