# docs/kubernetes.md lists the variables and the runner that this needs.
stages: [test, build, roll-out]

workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

.helm:
  image: {name: "alpine/helm:4.2.0", entrypoint: [""]}

test:
  stage: test
  image: python:3.13-bookworm
  timeout: 60 minutes
  # The upgrade drills run the earlier releases.
  variables: {GIT_DEPTH: 0}
  script: [bash .ci/run]

chart:
  extends: .helm
  stage: test
  script:
    - helm template bolso deploy/chart --values deploy/values.example.yaml > /dev/null

build:
  stage: build
  image: docker:28
  services: ["docker:28-dind"]
  variables: {DOCKER_TLS_CERTDIR: /certs}
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - IMAGE="$CI_REGISTRY_IMAGE:$CI_COMMIT_SHA"
    - docker build --file deploy/Dockerfile --tag "$IMAGE" .
    - docker run --rm --read-only "$IMAGE" --help
    - echo "$CI_REGISTRY_PASSWORD" | docker login --username "$CI_REGISTRY_USER" --password-stdin "$CI_REGISTRY"
    - docker push "$IMAGE"

roll-out:
  extends: .helm
  stage: roll-out
  environment: production
  resource_group: production
  rules:
    - {if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH, when: manual}
  script:
    - >-
      helm upgrade --install bolso deploy/chart
      --kube-context "${KUBE_CONTEXT:?}" --namespace "${KUBE_NAMESPACE:-bolso}" --values "${CHART_VALUES:?}"
      --set-string "image.repository=$CI_REGISTRY_IMAGE,image.tag=$CI_COMMIT_SHA,image.digest="
      --rollback-on-failure --timeout 15m
