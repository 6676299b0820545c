-- Types into a second Neovim, whose whole configuration is the Lua block of docs/editors.md. Run it with .ci/neovim.
-- It takes two, since a Neovim that is running a script does not read keys.

-- selene: allow(undefined_variable)
local vim = vim

local RULE = [[
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: site}
spec:
  parent:
    apiVersion: example.com/v1
    kind: Site
    define:
      spec:
        image: {type: string, required: true, description: What the server runs.}
        replicas: {type: integer, default: 1}
  vars:
    title: "{{parent.metadata.name}}-settings"
  children:
    settings:
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: "{{vars.title}}"}
        data:
          image: "{{parent.spec.image}}"
]]
local TEST = [[
apiVersion: krule.dev/v1
kind: RuleTest
cases:
  - name: a site gets its settings
    given: [{apiVersion: example.com/v1, kind: Site, metadata: {name: shop}, spec: {image: nginx}}]
    expect: {created: [ConfigMap/shop-settings]}
]]
-- In a rule, this template would be a mistake.
local MANIFEST = [[
apiVersion: v1
kind: ConfigMap
metadata: {name: plain}
data:
  text: "{{parnet.spec.image}}"
]]

local function write(path, text)
  vim.fn.mkdir(vim.fs.dirname(path), "p")
  vim.fn.writefile(vim.split(text, "\n", { trimempty = true }), path)
end

local page = table.concat(vim.fn.readfile("docs/editors.md"), "\n")
local setup = assert(page:match("\n```lua\n(.-)\n```"), "docs/editors.md has no Lua block")
local project, init = vim.fn.tempname(), vim.fn.tempname() .. ".lua"
write(init, setup)
write(project .. "/site.yaml", RULE)
write(project .. "/site.test.yaml", TEST)
write(project .. "/plain.yaml", MANIFEST)
vim.fn.mkdir(project .. "/.git")

local editor

local function evaluate(expression, ...)
  return vim.rpcrequest(editor, "nvim_exec_lua", "return " .. expression, { ... })
end

local function press(keys)
  vim.rpcrequest(editor, "nvim_input", keys)
end

-- Waits until a Lua expression in the editor has the wanted value, or until `wanted` accepts the value.
local function expect(expression, wanted)
  local seen
  local function holds()
    seen = evaluate(expression)
    if type(wanted) == "function" then
      return wanted(seen)
    end
    return vim.deep_equal(seen, wanted)
  end
  if not vim.wait(20000, holds, 20) then
    error(("%s is still %s\n%s"):format(expression, vim.inspect(seen), evaluate("vim.fn.execute('messages')")), 2)
  end
end

local function containing(part)
  return function(text)
    return text:find(part, 1, true) ~= nil
  end
end

local function open(name)
  press(":edit " .. name .. "<CR>")
  expect("vim.fn.expand('%:t')", name)
  expect("#vim.lsp.get_clients({ name = 'krule', bufnr = 0 })", 1)
end

-- The built-in menu blocks the editor, so this one chooses by title.
local function choose_action(title)
  evaluate(
    [[(function(title)
      vim.ui.select = function(items, _, choose)
        choose(vim.iter(items):find(function(item) return item.action.title == title end))
      end
    end)(...)]],
    title
  )
  press("gra")
end

local TEXT = [[vim.fn.join(vim.fn.getline(1, '$'), '\n') .. '\n']]
local DIAGNOSTICS = [[vim.iter(vim.diagnostic.get(0)):map(function(each) return each.message end):join('\n')]]
local MENU = [[vim.fn.pumvisible() == 1 and vim.tbl_map(function(item) return item.word end, vim.fn.complete_info().items)]]
local POPUP = [[vim.b.lsp_floating_preview
  and vim.fn.join(vim.fn.getbufline(vim.fn.winbufnr(vim.b.lsp_floating_preview), 1, '$')) or '']]

local failures = 0

local function test(name, body)
  local command = { vim.v.progpath, "--embed", "--headless", "-n", "-i", "NONE", "-u", init }
  editor = vim.fn.jobstart(command, { rpc = true, cwd = project })
  local passed, cause = pcall(function()
    open("site.yaml")
    body()
  end)
  vim.rpcnotify(editor, "nvim_command", "qall!")
  vim.fn.jobwait({ editor }, 5000)
  print(passed and "ok: " .. name or ("FAILED: %s\n%s"):format(name, cause))
  failures = failures + (passed and 0 or 1)
end

test("a diagnostic appears after an edit, and goes after the quick fix", function()
  press([[/spec\.\zsimage<CR>cwimgae<Esc>]])
  expect(DIAGNOSTICS, containing("imgae"))
  choose_action("Change `imgae` to `image`")
  expect(TEXT, RULE)
  expect(DIAGNOSTICS, "")
end)

test("the menu opens in a template whose braces and quotes are open", function()
  press([[Gocount: "{{parent.spec.]])
  expect(MENU, { "image", "replicas" })
  press("<C-N><C-N><C-Y>")
  expect("vim.trim(vim.fn.getline('.'))", 'count: "{{parent.spec.replicas')
end)

test("hover describes a field", function()
  press([[/spec\.\zsimage<CR>K]])
  expect(POPUP, containing("What the server runs."))
end)

test("a variable leads to its definition", function()
  press([[/vars\.\zstitle<CR><C-]>]])
  expect("vim.fn.getline('.'):sub(vim.fn.col('.'))", 'title: "{{parent.metadata.name}}-settings"')
end)

test("a rename changes the definition and the use", function()
  evaluate("rawset(vim.ui, 'input', function(_, answer) answer('heading') end) and true")
  press([[/vars\.\zstitle<CR>grn]])
  expect(TEXT, (RULE:gsub("title", "heading")))
end)

test("the preview opens", function()
  choose_action("Preview the first test case")
  expect("vim.fn.expand('%:t')", "site.preview.yaml")
  expect(TEXT, containing("ConfigMap/shop-settings:\n    data:\n      image: nginx"))
end)

test("nothing is shown in an ordinary manifest", function()
  open("plain.yaml")
  press("/parnet<CR>")
  expect("vim.fn.expand('<cword>')", "parnet")
  for _, method in ipairs({ "completion", "hover", "definition", "documentSymbol", "codeLens" }) do
    local answer = evaluate(
      [[vim.lsp.get_clients({ name = 'krule' })[1]:request_sync(..., vim.lsp.util.make_position_params(0, 'utf-16'), 20000, 0)]],
      "textDocument/" .. method
    )
    assert(vim.deep_equal(answer, {}), method .. " gave " .. vim.inspect(answer))
  end
  -- Silence cannot be waited for, so this waits for the diagnostic of a later edit to the rule.
  evaluate("vim.fn.setbufline('site.yaml', '$', [[          image: '{{parent.spec.imgae}}']])")
  expect("#vim.diagnostic.get(vim.fn.bufnr('site.yaml'))", 1)
  expect(DIAGNOSTICS, "")
end)

vim.cmd.cquit({ count = failures })
