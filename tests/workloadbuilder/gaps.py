"""The errors that we report and the Go library does not, predicted from a corpus case's JSON.

Nothing here uses the library. Where the case records the verdict of the API's own validators
(`apiErrors`), that verdict is the prediction.
"""

import re

INVALID, FORBIDDEN = "FieldValueInvalid", "FieldValueForbidden"
TOO_MANY, DUPLICATE = "FieldValueTooMany", "FieldValueDuplicate"
BLOCKS = ("schedulingPolicy", "schedulingConstraints", "disruptionMode", "resourceClaims")
LISTS = ("podGroupTemplates", "compositePodGroupTemplates")
TEMPLATE_PATH = re.compile(r"spec((?:\.\w+Templates\[\d+\])+)\.(\w+)(.*)")


def dotted(parts):
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in parts).lstrip(".")


def parents(holder, parent=None):
    """The name of each template's parent, by the template's name."""
    found = {}
    for key in LISTS:
        for template in holder.get(key, ()):
            found |= {template["name"]: parent} | parents(template, template["name"])
    return found


def extra_errors(case):
    """Yield (rule, (type, field)) for each error that closing the gaps adds."""
    root = case.get("root")
    if root is None or any(e["type"] == "InternalError" for e in case["expect"]["errors"]):
        return
    for error in _refused_by_the_api(case):
        yield "API limits", error
    for item, depth in _items(root):
        for error in _beyond_the_generated_validators(item, depth):
            yield "API limits", error
    if "oldRoot" in case:
        for error in _frozen(root, case["oldRoot"]):
            yield "frozen fields", error


def _items(item, depth=1):
    yield item, depth
    for child in item.get("children", ()):
        yield from _items(child, depth + 1)


def _at(item, block, *rest):
    return dotted([*item["path"], *item.get("blockPaths", {}).get(block, [block]), *rest])


def _written(item, block):
    """An input block as it takes effect: None if empty, and one member of a union."""
    value = (item.get("compositeInput") or item.get("input") or {}).get(block)
    if not value or value == {"topology": []}:
        return None
    weaker = {"schedulingPolicy": "basic", "disruptionMode": "single"}.get(block)
    return {weaker: {}} if weaker and weaker in value else value


def _resolved(item, block):
    value = _written(item, block) or item.get("defaults", {}).get(block) or None
    for call in item.get("callbacks", ()):
        match block, call["name"]:
            case "priorityClassName", "setPriorityClassName":
                value = call["value"]
            case "schedulingPolicy", "forceGang":
                value = {"gang": {"minCount": call["value"]}}
            case "schedulingPolicy", "defaultMinCount" if value and value.get("gang") == {}:
                value = value | {"gang": {"minCount": call["value"]}}
    return value


def _size(policy):
    return next(iter((policy or {}).get("gang", {}).values()), None)


def _refused_by_the_api(case):
    """The API's errors for the built Workload, less those that are about the user's own values."""
    items = {item["name"]: item for item, _ in _items(case["root"])}
    checks_input = case["options"]["declarativeValidation"]
    for error in case["expect"].get("apiErrors", ()):
        steps, field, rest = TEMPLATE_PATH.fullmatch(error["field"]).groups()
        template = case["expect"]["workload"]["spec"]
        for key, index in re.findall(r"(\w+)\[(\d+)\]", steps):
            template = template[key][int(index)]
        item = items[template["name"]]
        if field not in BLOCKS:
            yield error["type"], dotted(item["path"])
        elif field == "schedulingPolicy":
            # The API cannot tell a count of 0 from none, and says Required.
            if _size(_written(item, field)) != _size(template[field]):
                yield INVALID, _at(item, field) + rest
        elif _written(item, field) is None or (
            checks_input and field == "resourceClaims" and error["type"] in (TOO_MANY, DUPLICATE)
        ):
            yield error["type"], _at(item, field) + rest


def _beyond_the_generated_validators(item, depth):
    if depth == 5:
        yield INVALID, dotted(item["path"])
    children = item.get("children", ())
    if children and (_size(_resolved(item, "schedulingPolicy")) or 0) > len(children):
        yield INVALID, _at(item, "schedulingPolicy", "gang", "minGroupCount")
    # Compiling picks one member of a default's union, so the API never sees the other.
    for block in ("schedulingPolicy", "disruptionMode"):
        if len(_resolved(item, block) or ()) == 2:
            yield INVALID, _at(item, block)


def _frozen(new, old):
    views = [_written, _resolved] if old.get("defaults") or old.get("callbacks") else [_written]

    def fixed_part(view, item, block):
        value = view(item, block)
        if block == "schedulingPolicy" and value:
            return sorted(value), _size(value) if new.get("children") else None
        return None if block == "resourceClaims" and item.get("children") else value

    for block in (*BLOCKS, "priorityClassName"):
        if any(fixed_part(view, new, block) != fixed_part(view, old, block) for view in views):
            yield INVALID, _at(new, block) if block in BLOCKS else dotted(new["path"])
    before = {child["name"]: child for child in old.get("children", ())}
    for child in new.get("children", ()):
        if child["name"] in before:
            yield from _frozen(child, before.pop(child["name"]))
        else:
            yield FORBIDDEN, dotted(child["path"])
    for _ in before:
        yield FORBIDDEN, dotted(new["path"])
