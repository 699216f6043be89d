//! Dockerfiles, and their here-documents.

use super::{imported, texts};

fn dockerfile(instructions: &str) -> String {
    format!("FROM vllm/vllm-openai:v1\n{instructions}\nCMD [\"o/m\"]\n")
}

#[test]
fn a_file_that_is_only_written_goes_into_setup() {
    let written = "setup: mkdir -p /e && printf %s 'FROM $x\n' > /e/t";
    let table = [
        ("RUN cat > /e/t << 'END'\nFROM $x\nEND", written.to_owned()),
        ("WORKDIR /e\nRUN cat <<-\"END\" >t\n\tFROM $x\n\tEND", format!("{written}, workdir: /e")),
        (
            "RUN mkdir -p /e && \\\n # why\n cat <<END > /e/t\nFROM \\$x\nEND",
            format!("{written}; (cd /vllm-workspace && mkdir -p /e)"),
        ),
        ("RUN << END\npip install x\nEND", "install: x".to_owned()),
    ];
    for (instructions, expected) in table {
        let expected = format!("model: o/m, image: vllm/vllm-openai:v1, {expected}, gpus: 1");
        assert_eq!(imported(&dockerfile(instructions), &[]), [expected], "{instructions}");
    }
}

#[test]
fn any_other_here_document_keeps_the_dockerfile() {
    let table = [
        "RUN python3 - << 'PY'\nimport x\nPY",
        "RUN --mount=type=secret,id=a cat > /t <<END\nx\nEND",
        "RUN cat >> /t <<END\nx\nEND",
        "RUN cat > /t <<END\nhttps://me:hidden@proxy\nEND",
        "COPY --chmod=755 << END /t\nx\nEND",
        "RUN echo $((1 << 2)) > /t",
    ];
    for instructions in table {
        let case = texts(&dockerfile(instructions), &[]).unwrap().concat();
        assert!(case.contains("dockerfile = ") && !case.contains("hidden"), "{case}");
    }
}

#[test]
fn a_start_script_in_a_here_document_is_read() {
    let text = "FROM vllm/vllm-openai:v1\nCOPY p /p\nRUN cat > /s.sh << 'END' && chmod +x /s.sh\n\
                #!/bin/sh\nexec vllm serve o/m \\\n --seed 1\nEND\nENTRYPOINT [\"/s.sh\"]";
    let case = texts(text, &[]).unwrap().concat();
    assert!(case.contains("model = \"o/m\"\nargs = [\"--seed\", \"1\"]"), "{case}");
}

#[test]
fn a_mistake_after_a_here_document_has_its_own_line() {
    let error = texts(&dockerfile("RUN cat > /t << END\nx\nEND\nNONSENSE"), &[]).unwrap_err();
    assert!(error.to_string().starts_with("line 5:"), "{error}");
    let error = texts(&dockerfile("RUN cat > /t << END\nx\nEND "), &[]).unwrap_err();
    assert!(error.to_string().starts_with("line 4: END ends"), "{error}");
}

#[test]
fn a_dockerfile_that_does_more_than_install_is_kept() {
    let dockerfile = "FROM vllm/vllm-openai:v1\nCOPY p /p\nCMD [\"--model\", \"o/m\"]";
    let case = &texts("services: {a: {build: .}}", &[("/in/Dockerfile", dockerfile)]).unwrap()[0];
    assert!(
        case.contains("model = \"o/m\"") && case.contains("dockerfile = \"/in/Dockerfile\""),
        "{case}"
    );
}

#[test]
fn one_arg_instruction_may_declare_several_names() {
    let dockerfile = "ARG OTHER TAG=v2\nFROM vllm/vllm-openai:$TAG\nCMD [\"m\"]";
    assert!(imported(dockerfile, &[])[0].contains("vllm/vllm-openai:v2"));
}
