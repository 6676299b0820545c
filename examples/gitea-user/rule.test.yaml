apiVersion: krule.dev/v1
kind: RuleTest
given: [objects.yaml]
replies:
  user: {result: {status: 201, body: {id: 7}}}
  current: {result: {status: 200, body: {id: 7, full_name: Build robot}}}
  token: {result: {status: 201, body: {sha1: first-token}}}
  tokenWorks: {result: {status: 200}}
  update: {result: {status: 200}}
  user.undo: {result: {status: 204}}
cases:
  - name: the user is made once, follows an edit, and goes with its parent
    expect:
      status: {conditions: {Ready: {status: "True"}}}
      objects:
        Secret/ci-token: {stringData: {token: first-token}}
    steps:
      - patch: {GiteaUser/ci: {spec: {fullName: Release robot}}}
        expect:
          calls: [{step: calls.current}, {step: calls.update, arguments: {json: {full_name: Release robot}}}, {step: calls.tokenWorks}]
      - delete: [GiteaUser/ci]
        expect:
          calls: [{step: calls.user.undo, arguments: {method: DELETE, url: {$matches: /admin/users/default.ci$}}}]

  - name: a user of the same name that is somebody else's is neither taken over nor deleted
    replies:
      user: {error: {code: Timeout}}
      user.find: {result: {status: 200, body: {id: 3, email: somebody@example.com}}}
    expect:
      status: {conditions: {Ready: {status: "False"}}}
    steps:
      - replies:
          user: {error: {code: Http422, message: the user exists already}}
        wait: 1m
        expect:
          status: {conditions: {Ready: {reason: Http422}}}
      - delete: [GiteaUser/ci]
        expect: {calls: []}

  - name: a token that has been revoked is replaced
    expect: {errors: []}
    steps:
      - replies:
          token: {result: {status: 201, body: {sha1: second-token}}}
          tokenWorks:
            - {arguments: {bearerToken: first-token}, error: {code: Http401}, result: {status: 401}}
            - {result: {status: 200}}
        wait: 1m
        expect:
          objects:
            Secret/ci-token: {stringData: {token: second-token}}
