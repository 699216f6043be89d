use serde_json::json;

use super::{KEY, checks, expect_problems, project, requests, with_fault};

#[test]
fn a_model_that_has_gone_blind_fails_one_of_two_pictures() {
    let project = project();
    let case = "
        [[chat]]
        prompt = 'What color is the circle?'
        images = 'images/red-circle.png'
        contains = 'RED'
        [[chat]]
        prompt = 'What color is the circle?'
        images = 'images/blue-circle.png'
        contains = 'blue'
    ";
    project.case("sees", case).case("blind", with_fault("blind") + case).run("").exits(1);
    project.expect("sees", "passed", "");
    project.expect("blind", "failed", "\"blue\" is not in \"Red.\"");
    expect_problems(&project, "blind", &["", "blue"]);
}

#[test]
fn every_part_of_a_question_is_sent_and_every_expectation_is_judged() {
    let project = project();
    let case = r"
        [[chat]]
        system = 'Be brief.'
        prompt = 'Which colors?'
        images = ['images/green-square.png', 'images/blue-circle.png']
        matches = '^Green and blue\.$'
        body = { seed = 7, temperature = 0.5 }
        [[chat]]
        audio = 'clips/austen-0880.wav'
        contains = ['young man', 'ill']
        not_contains = 'pose'
        [[chat]]
        prompt = 'The capital of France?'
        not_contains = 'paris'
        [[chat]]
        prompt = 'The capital of France?'
        matches = '\d'
        [[chat]]
        prompt = 'The capital of France?'
        contains = 'Paris'
        max_tokens = 2
    ";
    project.case("a", case).run("").exits(1);
    expect_problems(
        &project,
        "a",
        &["", "", "forbidden word", "does not match", "cut off by max_tokens"],
    );
    let sent = &requests(&project)[0]["fields"];
    assert_eq!(sent["messages"][0], json!({"role": "system", "content": "Be brief."}));
    assert_eq!((&sent["seed"], &sent["temperature"]), (&json!(7), &json!(0.5)));
    let names: Vec<_> = checks(&project, "a").iter().map(|check| check["name"].clone()).collect();
    assert_eq!(names[2..4], ["chat The capital of France?", "chat The capital of France? #2"]);
}

#[test]
fn an_answer_must_obey_its_schema() {
    let project = project();
    let schema = json!({"properties": {"color": {"enum": ["red", "blue"]}}, "required": ["color"]});
    project.write("cases/color.json", format!("\u{feff}{schema}"));
    let check = "[[chat]]\nimages = 'images/blue-circle.png'\njson_schema = 'color.json'\ncontains = 'blue'";
    project.case("right", check);
    project.case("wrong", format!("env.STAND_IN_ANSWER = '{{\"color\": \"dark blue\"}}'\n{check}"));
    project.case("prose", format!("env.STAND_IN_ANSWER = 'It is blue.'\n{check}"));
    project.run("").exits(1);
    expect_problems(&project, "right", &[""]);
    expect_problems(&project, "wrong", &["breaks its JSON Schema: at /color"]);
    expect_problems(&project, "prose", &["not JSON"]);
}

#[test]
fn a_tool_must_be_called_with_the_right_arguments() {
    let project = project();
    let ask = |city: &str| {
        format!(
            "[[chat]]
            prompt = 'What is the weather in {city}?'
            tools = [{{ name = 'weather', parameters.properties = {{ city.type = 'string', days.type = 'integer' }} }}]
            tool_call = {{ name = 'weather', arguments.city = 'Paris' }}
            stream = true\n"
        )
    };
    project.case("calls", ask("Paris") + &ask("Rome"));
    project.case("talks", with_fault("no-tool-call") + &ask("Paris"));
    project.case("stream", with_fault("stream-drops-word") + &ask("Paris"));
    project.run("").exits(1);
    expect_problems(&project, "calls", &["", "city is \"Rome\", expected \"Paris\""]);
    expect_problems(&project, "talks", &["did not call weather"]);
    expect_problems(&project, "stream", &["streaming: the arguments of weather are not JSON"]);
}

#[test]
fn a_request_is_judged_by_its_status_and_values() {
    let project = project();
    let case = format!(
        "api_key = '{KEY}'
        args = '--api-key {KEY}'
        [[request]]
        path = '/v1/models'
        json = {{ 'data.0.id' = '{{model}}', object = 'list' }}
        [[request]]
        path = '/v1/models'
        without_api_key = true
        status = 401
        [[request]]
        path = '/v1/models'
        json.data = [{{ max_model_len = 4096 }}]
        [[request]]
        path = '/classify'
        body.input = 'hello'
        [[request]]
        path = '/health'
        status = 503"
    );
    project.case("a", case).run("").exits(1);
    let problems =
        ["", "", "max_model_len is 448, expected 4096", "HTTP 404", "HTTP 200, expected 503"];
    expect_problems(&project, "a", &problems);
}

#[test]
fn the_error_logged_for_a_request_that_was_meant_to_be_refused_is_excused() {
    let project = project();
    let refused = "
        [[request]]
        path = '/v1/chat/completions'
        body.messages = [{ content = [{ type = 'image_url', image_url.url = 'data:image/png;base64,AAAA' }] }]
        status = 400
        contains = 'cannot identify image file'
    ";
    project.case("meant", refused);
    let also_elsewhere = "env.STAND_IN_REQUEST_LOG = 'ERROR 01-01 00:00:00 [a.py:1] Broken cache'";
    project.case("other", format!("{also_elsewhere}\n[[chat]]\nprompt = 'Hello'\n{refused}"));
    project.run("").exits(1);
    project.expect("meant", "passed", "");
    project.expect("other", "failed", "Broken cache");
    assert!(
        project.files_in("out").iter().any(|(_, text)| text.contains("Error in preprocessing"))
    );
}

#[test]
fn messages_are_a_key_and_other_fields_are_sent_to_the_body() {
    let project = project();
    let messages =
        "messages = [{ role = 'system', content = 'Be brief' }, { role = 'user', content = 'Hi' }]";
    project.case("a", format!("[[chat]]\n{messages}")).run("").exits(0);
    assert_eq!(requests(&project)[0]["fields"]["messages"][0]["content"], "Be brief");
    let table = [
        (format!("[[chat]]\n{messages}\nprompt = 'x'"), "messages"),
        (format!("[[chat]]\n{messages}\nbody.{messages}"), "keep one or the other"),
        ("[[chat]]\nmessages = [{ content = 'Hi' }]".to_owned(), "needs a `role`"),
        ("[[chat]]\nprompt = 'x'\ntop_p = 0.5".to_owned(), "body = { top_p = ... }"),
        ("[[embed]]\ninputs = ['x']\ndimensions = 8".to_owned(), "belongs in `body`"),
    ];
    for (case, advice) in table {
        project.case("a", case).warmcheck("list").exits(2).says(advice);
    }
}
