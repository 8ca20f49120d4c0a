// Chat templates: Jinja's results, and the limits.
#include <nlohmann/json.hpp>

#include "baton/engine/text/jinja.h"
#include "support/checks.h"

namespace baton::test {
namespace {

std::string rendered(const std::string& source) {
  const auto variables = nlohmann::ordered_json::parse(R"({
    "m": [{"role": "user", "content": " hé "}, {"role": "assistant", "content": "a</t>b"}],
    "tool": {"z": [1, 2.0, null], "a": {"it's": true}, "e": []}})");
  return jinja::render(jinja::parse(source), *jinja::from_json(variables).dict());
}

void expect_results(const std::vector<std::pair<std::string, std::string>>& cases) {
  for (const auto& [source, result] : cases) EXPECT_EQ(rendered(source), result) << source;
}

TEST(Jinja, TrimsWhiteSpaceAsTransformersHasIt) {
  expect_results({{"  {% if 1 %}\n  a\n  {% endif %}\nb\n", "  a\nb"},
                  {"a \n {{- 1 -}} \n b {{ 2 }}\n c", "a1b 2\n c"},
                  {"x {% if 1 %} y{% endif %} {# z #}\n!", "x  y !"},
                  {"  {%+ if 1 +%}\n{% endif %}", "  \n"},
                  {"a\r\n{#- c -#}\r\n{ b }", "a{ b }"}});
}

TEST(Jinja, ComputesAsPythonDoes) {
  expect_results(
      {{"{{ 1 + 2 * 3 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 4 / 2 }} {{ 1 ~ none }}", "7 -4 2 2.0 1None"},
       {"{{ (0 or 'a') and 'b' }} {{ not 1 == 2 }} {{ 'z' not in tool }} {{ 'x' if 0 }}", "b True False "},
       {"{{ (m[0].role == 'user') != (1 % 2 == 0) }} {{ 2 <= 2 }} {{ 'b' < 'a' }}", "True True False"},
       {"{{ m[::-1][0].role[1:-3] }} {{ m[-1]['content'][0] }} {{ m[5] is defined }}", "ssist a False"},
       {R"({{ 'a\n' "\u00e9\'" }}{{ {'k': {'j': (1, 2)}}.k.j }})", "a\né'[1, 2]"},
       {"{{ '<' + m[0].content | trim + '>' }}{{ m[0].content | length - 1 }}", "<hé>3"}});
}

TEST(Jinja, WritesValuesAsPythonAndJsonDo) {
  expect_results(
      {{"{{ tool }}", R"({'z': [1, 2.0, None], 'a': {"it's": True}, 'e': []})"},
       {"{{ tool | tojson }}", R"({"z": [1, 2.0, null], "a": {"it's": true}, "e": []})"},
       {"{{ [m[0].content, {'a': 1}] | tojson(indent=1) }}", "[\n \" hé \",\n {\n  \"a\": 1\n }\n]"}});
}

TEST(Jinja, HasLoopsWithTheirOwnScope) {
  expect_results(
      {{"{% set a = 1 %}{% set n = namespace(b=1) %}{% for x in m %}{% set a = a + 1 %}{% set n.b = n.b + a "
        "%}"
        "{% endfor %}{{ a }}{{ n.b }}",
        "15"},
       {"{% for k, v in tool.items() if v %}{{ k }}{{ loop.index }}{{ ',' if not loop.last }}{% endfor %}",
        "z1,a2"},
       {"{% for i in range(9, 0, -2) %}{% if i == 7 %}{% continue %}{% elif i < 4 %}{% break %}{% endif %}{{ "
        "i }}"
        "{% endfor %}{% for i in [] %}{% else %}!{% endfor %}",
        "95!"},
       {"{% generation %}{{ m | selectattr('role', 'equalto', 'user') | list | length }}{% endgeneration %}",
        "1"},
       {"{{ m[1].content.split('</t>')[-1].lstrip('x') }}{{ ['a', 'b'] | reject('eq', 'a') | join(',') }}",
        "bb"}});
}

TEST(Jinja, NamesWhatItLacksAndTheLine) {
  for (const auto& [source, cause] : std::vector<std::pair<std::string, std::string>>{
           {"\n{% include 'x' %}", "line 2: the tag 'include'"},
           {"\n\n{{ m | wordcount }}", "line 3: the filter 'wordcount'"},
           {"{{ m | tojson(sort_keys=true) }}", "'sort_keys'"},
           {"{{ strftime_now('%d') }}", "'strftime_now'"},
           {"{{ ''.__class__.mro() }}", "'mro'"},
           {"{{ raise_exception('roles must alternate') }}", "roles must alternate"},
           {"{{ 'a' + nothing }}", "undefined"},
           {"{% if 1 %}", "'endif' is missing"},
           {"{{ 'a }}", "not closed"}})
    EXPECT_THAT(error_of([&, &text = source] { rendered(text); }), HasSubstr(cause));
}

TEST(Jinja, IsBoundedInTimeMemoryAndDepth) {
  const std::string doubling = "{% set n = namespace(x='a') %}{% for i in range(99) %}{% set n.x = ";
  for (const std::string& source :
       Names{"{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
             "{{ range(99999999999) }}", doubling + "n.x + n.x %}{% endfor %}",
             doubling + "[n.x, n.x] %}{% endfor %}{{ n.x }}",
             doubling + "n.x.replace('a', 'aaaaaaaaaaaaaaaaaaaaaaaa') %}{% endfor %}"})
    EXPECT_THAT(error_of([&] { rendered(source); }), HasSubstr("error[limit]")) << source;
  EXPECT_THAT(error_of([] { rendered("{{ " + std::string(50'000, '(') + " }}"); }),
              HasSubstr("nests too deeply"));
}

}  // namespace
}  // namespace baton::test
